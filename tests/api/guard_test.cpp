#include "caulk/guard.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <type_traits>
#include <utility>
#include <vector>

namespace caulk {
namespace {

using testing::ElementsAre;

std::vector<int> destroyed;

[[nodiscard]] int destroy(int handle) {
  destroyed.push_back(handle);
  return -1;
}

// As for a file descriptor, 0 is a handle and -1 is none.
using Owner = Guard<int, destroy, -1>;

static_assert(!std::is_copy_constructible_v<Owner> && !std::is_copy_assignable_v<Owner>);
static_assert(std::is_nothrow_move_constructible_v<Owner> && std::is_nothrow_move_assignable_v<Owner>);
static_assert(sizeof(Owner) == sizeof(int));

class GuardTest : public testing::Test {
  void SetUp() override { destroyed.clear(); }
};

TEST_F(GuardTest, DestroysOnceWhateverTheMoves) {
  {
    Owner first(0);
    Owner second(std::move(first));
    Owner third(7);
    third = std::move(second);
    EXPECT_THAT(destroyed, ElementsAre(7));
    Owner& same = third;
    third = std::move(same);
    EXPECT_EQ(third.get(), 0);
  }
  EXPECT_THAT(destroyed, ElementsAre(7, 0));
}

TEST_F(GuardTest, DestroysNothingItDoesNotHold) {
  {
    Owner owner;
    EXPECT_FALSE(owner);
    owner.reset(3);
    EXPECT_TRUE(owner);
    EXPECT_EQ(owner.release(), 3);
  }
  EXPECT_THAT(destroyed, ElementsAre());
}

TEST_F(GuardTest, PutDestroysTheOldHandleFirst) {
  Owner owner(1);
  int* place = owner.put();
  EXPECT_THAT(destroyed, ElementsAre(1));
  *place = 2;
  owner.reset();
  EXPECT_THAT(destroyed, ElementsAre(1, 2));
}

}  // namespace
}  // namespace caulk
