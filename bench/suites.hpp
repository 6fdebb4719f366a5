// The problems on which the networks are measured.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "shape.hpp"

namespace caulk::bench {

inline std::vector<Shape> headline_suite() {
  return {{64, 1, 1000},   {64, 64, 256},   {128, 1, 1000},  {128, 32, 256}, {128, 1024, 128}, {256, 16, 150},
          {256, 64, 150},  {256, 256, 365}, {384, 512, 500}, {512, 1, 256},  {512, 32, 256},   {512, 128, 25},
          {768, 16, 1024}, {1024, 32, 256}, {1024, 128, 25}, {2048, 32, 25}};
}

inline std::vector<Shape> large_batch_suite() {
  return {{128, 1024, 128}, {128, 2048, 128}, {256, 256, 365},  {256, 2048, 100},
          {384, 448, 500},  {384, 512, 500},  {384, 3520, 50},  {512, 128, 256},
          {512, 512, 100},  {1024, 128, 100}, {1024, 256, 100}, {1024, 1024, 50}};
}

inline std::vector<Shape> deep_suite() {
  return {{64, 32, 400, 3}, {128, 16, 1000, 4}, {256, 8, 1000, 4}, {512, 8, 750, 2}, {512, 16, 300, 3}};
}

inline std::vector<Shape> projection_suite() {
  return {{.hidden = 128, .batch = 32, .steps = 200, .input = 64, .projection = 32},
          {.hidden = 512, .batch = 32, .steps = 200, .input = 256, .projection = 256},
          {.hidden = 768, .batch = 64, .steps = 160, .input = 80, .projection = 256},
          {.hidden = 1024, .batch = 32, .steps = 200, .input = 512, .projection = 512},
          {.hidden = 2048, .batch = 16, .steps = 100, .input = 640, .projection = 640}};
}

// Each size is uniform in its logarithm. The generator's words are the same everywhere.
class Sizes {
 public:
  explicit Sizes(std::uint32_t seed) : words_(seed) {}

  int64_t draw(double least, double most) {
    return std::lround(least * std::pow(most / least, static_cast<double>(words_()) * 0x1p-32));
  }

 private:
  std::mt19937 words_;
};

inline std::vector<Shape> random_suite(std::uint32_t seed) {
  Sizes sizes(seed);
  std::vector<Shape> shapes(30);
  for (Shape& shape : shapes) shape = {sizes.draw(16, 1024), sizes.draw(1, 512), sizes.draw(20, 1000)};
  return shapes;
}

// The steps are few enough that the largest fits a GPU in double precision.
inline std::vector<Shape> random_large_suite(std::uint32_t seed) {
  Sizes sizes(seed);
  std::vector<Shape> shapes(30);
  for (Shape& shape : shapes) {
    shape = {sizes.draw(64, 2048), sizes.draw(128, 4096), sizes.draw(20, 60)};
    shape.input = sizes.draw(64, 2048);
  }
  return shapes;
}

// After the configurations of public models.
inline std::vector<Shape> model_suite() {
  return {
      {.hidden = 96, .batch = 512, .steps = 2000, .layers = 5, .name = "basecaller, fast"},
      {.hidden = 384, .batch = 64, .steps = 1666, .layers = 5, .name = "basecaller, accurate"},
      {.hidden = 392,
       .batch = 136,
       .steps = 401,
       .input = 196,
       .directions = 2,
       .name = "speech enhancement"},
      {.hidden = 128, .batch = 520, .steps = 250, .input = 64, .directions = 2, .name = "source separation"},
      {.hidden = 512, .batch = 8, .steps = 750, .layers = 2, .name = "audio codec"},
      {.hidden = 256,
       .batch = 1,
       .steps = 512,
       .input = 640,
       .directions = 2,
       .has_lengths = true,
       .name = "speech synthesis"},
      {.hidden = 128, .batch = 256, .steps = 365, .input = 32, .name = "rainfall and runoff"},
      {.hidden = 128,
       .batch = 1024,
       .steps = 16,
       .cell = CAULK_RNN_GRU,
       .has_resets = true,
       .name = "reinforcement learning"}};
}

inline std::vector<Shape> deepbench_suite() {
  std::vector<Shape> shapes;
  for (const int64_t hidden : {512, 1024, 2048, 4096}) {
    for (const int64_t batch : {16, 32, 64, 128}) shapes.push_back({hidden, batch, 25});
  }
  for (const int64_t batch : {8, 16, 32}) shapes.push_back({1536, batch, 50});
  for (const int64_t batch : {16, 32, 64}) shapes.push_back({256, batch, 150});
  for (Shape& shape : shapes) shape.is_bare = true;
  return shapes;
}

}  // namespace caulk::bench
