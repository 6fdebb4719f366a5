#include "api/boundary.hpp"
#include "caulk/caulk.h"
#include "ops/rnn/flat.hpp"

using caulk::check_not_null;
using caulk::Status;
using caulk::rnn::Network;

namespace {

template <class Body>
caulk_status with_network(const caulk_rnn_desc* desc, Body body) {
  return caulk::api::enter([&]() -> Status {
    caulk_rnn_desc ours;
    CAULK_TRY(caulk::api::read_struct("desc", desc, &ours));
    Network network{};
    CAULK_TRY(Network::from(ours, &network));
    return body(network);
  });
}

}  // namespace

caulk_status caulk_rnn_flat_size(const caulk_rnn_desc* desc, int64_t* elements) {
  return with_network(desc, [&](const Network& network) -> Status {
    CAULK_TRY(check_not_null("elements", elements));
    *elements = flat_elements(network);
    return {};
  });
}

caulk_status caulk_rnn_flat_locate(const caulk_rnn_desc* desc, caulk_rnn_flat_layout layout,
                                   const caulk_rnn_piece* piece, caulk_rnn_extent* extent) {
  return with_network(desc, [&](const Network& network) {
    CAULK_TRY(check_not_null("piece", piece));
    CAULK_TRY(check_not_null("extent", extent));
    return locate(network, layout, *piece, extent);
  });
}

caulk_status caulk_rnn_flat_weights(const caulk_rnn_desc* desc, caulk_rnn_flat_layout layout,
                                    const void* flat, caulk_rnn_weights* weights, int64_t count) {
  return with_network(
      desc, [&](const Network& network) { return point_into(network, layout, flat, weights, count); });
}

caulk_status caulk_rnn_flat_weight_gradients(const caulk_rnn_desc* desc, caulk_rnn_flat_layout layout,
                                             void* flat, caulk_rnn_weight_gradients* gradients,
                                             int64_t count) {
  return with_network(
      desc, [&](const Network& network) { return point_into(network, layout, flat, gradients, count); });
}

caulk_status caulk_rnn_flat_convert(const caulk_context* context, const caulk_rnn_desc* desc,
                                    caulk_rnn_flat_layout from_layout, const void* from,
                                    caulk_rnn_flat_layout to_layout, void* to, int64_t bytes,
                                    caulk_stream stream) {
  return with_network(desc, [&](const Network& network) {
    CAULK_TRY(check_not_null("context", context));
    return convert(*context->device, network, {from_layout, from, to_layout, to, bytes}, stream);
  });
}
