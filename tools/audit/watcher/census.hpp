// Keeps in the record each object that is alive, with the date from which its place has needed it.
#pragma once

#include <vector>

#include "audit/watcher/functions.hpp"
#include "audit/watcher/record_writer.hpp"

namespace caulk::audit {

// An object, as the record counts it. One that was inherited has a site but no life.
struct Block {
  record::Ref site;
  std::uint64_t bytes;
  record::Ref life;
  std::uint32_t number;  // among its type's
};

// An object that replaces one just destroyed takes that one's date, so a full cache looks as old as it is. A
// place keeps one such vacancy for itself. Further ones of old objects are for any place of the type, as when
// several share a cache, unless there are so many that they are a clearing out.
class Census {
 public:
  Census(RecordWriter& record, std::pmr::memory_resource* memory)
      : record_(record), unused_(memory), of_places_(memory), of_types_(memory) {}

  // Gives a new site its place, which is known by a hash.
  [[nodiscard]] record::Site enrol(record::Site site, std::uint64_t place);

  Block add(record::Ref site, std::uint64_t bytes);
  void remove(Block block);
  // The same, leaving no vacancy.
  void strike_off(Block block);
  void note_use(Block block) {
    if (block.life != 0) record_.at<record::Life>(block.life).last_use = record_.header().now[record::kCalls];
  }

 private:
  struct OfPlace {
    std::optional<record::Date> vacancy;
    std::uint32_t alive, most_alive;
    bool has_evicted;
  };
  struct OfType {
    std::array<record::Date, 4> vacancies;
    std::size_t count;  // It is more than there is room for in a clearing out.
    std::uint32_t made;
  };

  record::Date date_for(OfPlace& place, OfType& type);
  record::Ref new_life();

  RecordWriter& record_;
  std::pmr::vector<record::Ref> unused_;
  Table<record::Ref> of_places_, of_types_;
};

}  // namespace caulk::audit
