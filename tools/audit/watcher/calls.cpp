// Every stand-in is three instructions that put its number in the last floating-point argument register,
// which no watched function needs, and jump to one function. That takes all that any of them could be passed
// under the x86-64 System V ABI, and passes it on. One for a library with no table only sets a flag and jumps
// on, since nothing is known of its arguments.
#include "audit/watcher/calls.hpp"

#include <bit>
#include <span>
#include <utility>

#include "audit/watcher/process.hpp"

asm(R"(
  .pushsection .text
  .balign 16
  .hidden caulk_audit_stand_ins
caulk_audit_stand_ins:
  .set number, 0
  .rept 16384
    endbr64
    mov $number, %r11d
    jmp 1f
    .balign 16
    .set number, number + 1
  .endr
1:
  lea caulk_audit_bindings(%rip), %r10
  mov (%r10,%r11,8), %r10
  btr $63, %r10
  jc 2f
  movq %r11, %xmm7
  jmp caulk_audit_dispatch
2:
  mov %r10, %r11
  shr $48, %r11
  add caulk_audit_untabled_flags(%rip), %r11
  movb $1, (%r11)
  shl $16, %r10
  shr $16, %r10
  jmp *%r10
  .popsection
)");
extern "C" [[gnu::visibility("hidden")]] const char caulk_audit_stand_ins[];

namespace caulk::audit {
namespace {

constexpr Word kStandIns = 16384, kStandInBytes = 16;

// For each stand-in, the function's number above the real address. One word, so that it needs no lock.
constexpr int kAddressBits = 48;
constexpr Word kIsUntabled = Word{1} << 63;
[[gnu::used]] constinit std::atomic<Word> bindings[kStandIns] asm("caulk_audit_bindings");
// They are in the record of the process that first bound such a function, which its forks share.
[[gnu::used]] constinit std::atomic<bool*> untabled_flags asm("caulk_audit_untabled_flags");

struct Spilled {
  Word words[38];
};

struct Arguments {
  Word registers[6];
  double floats[7];
  const Spilled& spilled;

  Word operator[](unsigned position) const {
    return position < 6 ? registers[position] : spilled.words[position - 6];
  }
  [[nodiscard]] Word key(Function::Object object) const {
    return key_of(object.type, (*this)[object.position]);
  }
  [[nodiscard]] Word* pointer(unsigned position) const { return std::bit_cast<Word*>((*this)[position]); }

  [[nodiscard]] std::uint64_t bytes(Function::Size size) const {
    if (size.factor == Function::kNoFactor) return 0;
    return (*this)[size.factor] * (size.other_factor == Function::kNoFactor ? 1 : (*this)[size.other_factor]);
  }

  [[nodiscard]] Word pass_to(Word real) const {
    using Any = Word(Word, Word, Word, Word, Word, Word, double, double, double, double, double, double,
                     double, Spilled);
    const auto [a, b, c, d, e, f] = registers;
    return std::bit_cast<Any*>(real)(a, b, c, d, e, f, floats[0], floats[1], floats[2], floats[3], floats[4],
                                     floats[5], floats[6], spilled);
  }
};

// Every vendor's status is an int that is 0 for success.
bool succeeded(Word status) { return static_cast<int>(status) == 0; }

Word call_with(Word function, Word a, Word b = 0, Word c = 0) {
  return std::bit_cast<Word (*)(Word, Word, Word)>(function)(a, b, c);
}

struct Thread {
  const Function* outermost;
  Caller caller;
  bool is_in_runtime, is_in_heap;
  Release spared;  // the object being destroyed, and the `free` that was not called for it
};
constinit thread_local Thread thread{};

Word on_heap_call(const Call& call, const Arguments& arguments, Word real) {
  const Role role = call.function->role;
  const Word old = role == kFree || role == kRealloc ? arguments[0] : 0;
  Block block{};
  if (old != 0) process.with_ledger([&](Ledger& ledger) { block = ledger.free(old); });
  if (role == kFree && old != 0 && old == thread.spared.object) {
    thread.spared.function = real;
    return 0;
  }
  const Word result = call_with(real, arguments[0], arguments[1], arguments[2]);
  if (role == kFree) return result;

  const Word address = role != kMemalign ? result : succeeded(result) ? *arguments.pointer(0) : 0;
  const std::uint64_t bytes = arguments.bytes(call.function->size);
  process.with_ledger([&](Ledger& ledger) {
    ledger.count(call);
    if (address != 0) ledger.allocate(call, address, bytes);
    if (address == 0 && bytes != 0 && block.site != 0) ledger.restore(old, block);
  });
  return result;
}

// Calls `visit` with the key of each object that a successful call has made.
void for_each_made(const Function& function, const Arguments& arguments, auto visit) {
  const auto [position, type] = function.objects[0];
  const Word* made =
      function.role == kRegister ? &arguments.registers[position] : arguments.pointer(position);
  if (made == nullptr) return;
  if (type == Type::cufftHandle) return visit(key_of(type, *reinterpret_cast<const std::uint32_t*>(made)));
  Word count = 1;
  if (function.role == kCreateCounted) count = static_cast<int>(arguments[position + 1]);
  if (function.role == kCreateMany && arguments[position + 1] != 0) count = *arguments.pointer(position + 1);
  for (const Word address : std::span(made, count)) {
    if (address != 0) visit(address);
  }
}

bool creates(Role role) { return role >= kCreate && role <= kRegister; }

// A library's own handles and descriptors are not counted: it need not destroy them through its public
// functions, or at all if they are shared.
Word on_vendors_own_call(const Function& function, const Arguments& arguments, Word real) {
  if (function.role == kDestroy) {
    const Word address = arguments.key(function.objects[0]);
    if (thread.outermost != &function) {
      process.with_ledger([&](Ledger& ledger) { ledger.forget(address, Ledger::State::kLive); });
    }
  }
  const Word status = arguments.pass_to(real);
  if (!creates(function.role) || !succeeded(status)) return status;
  process.with_ledger([&](Ledger& ledger) {
    for_each_made(function, arguments,
                  [&](Word address) { ledger.forget(address, Ledger::State::kDestroyed); });
  });
  return status;
}

// A descriptor's destroy is put off, or its address would be used again at once and hide any later misuse.
// When the heap is watched that would look like growth, so only the `free` of the descriptor's own block is
// put off.
Word on_destroy(const Call& call, const Arguments& arguments, Word real) {
  using enum Ledger::State;
  const Type type = call.function->objects[0].type;
  const Word address = arguments.key(call.function->objects[0]);
  const bool is_delayed = may_delay(type) && !process.watches_heap();
  Ledger::State was = kUnknown;
  Release overdue;
  const auto take_overdue = [&](Ledger& ledger) { overdue = ledger.take_overdue(type); };
  process.with_ledger([&](Ledger& ledger) {
    ledger.count(call);
    was = ledger.destroy(call, address);
    if (was == kLive && is_delayed) ledger.delay(address, {real, address});
    if (was == kLive) take_overdue(ledger);
    if (was == kDestroyed && !is_memory(type)) ledger.report_double_destroy(call, address);
  });
  if (was == kDestroyed && may_delay(type)) return 0;

  Word status = 0;
  if (was != kLive || !is_delayed) {
    if (was == kLive && may_delay(type)) thread.spared = {.object = address};
    status = arguments.pass_to(real);
    const Release spared = may_delay(type) ? std::exchange(thread.spared, {}) : Release{};
    process.with_ledger([&](Ledger& ledger) {
      if (spared.function != 0) ledger.delay(address, spared);
      if (succeeded(status)) return;
      if (was == kLive) ledger.forget(address, kDestroyed);
      // Memory can come to an old address unseen, as from a graph, so the runtime has the last word.
      if (was == kDestroyed && is_memory(type)) ledger.report_double_destroy(call, address);
    });
  }
  for (; overdue.function != 0; process.with_ledger(take_overdue)) {
    call_with(overdue.function, overdue.object);
    if (std::exchange(overdue, {}).is_last) break;
  }
  return status;
}

Word on_call(const Call& call, const Arguments& arguments, Word real) {
  const Function& function = *call.function;
  process.with_ledger([&](Ledger& ledger) {
    ledger.count(call);
    for (const auto* object = function.objects + creates(function.role); object->type != Type::none;
         ++object) {
      ledger.use(call, object->type, arguments.key(*object));
    }
  });
  const Word status = arguments.pass_to(real);
  if (creates(function.role)) {
    const Current current = succeeded(status) ? current_for(function) : Current{};
    process.with_ledger([&](Ledger& ledger) {
      const std::uint64_t bytes = arguments.bytes(function.size);
      if (!succeeded(status)) return ledger.fail(call, bytes);
      const Owner owner = ledger.contexts().owner(current);
      for_each_made(function, arguments, [&](Word address) { ledger.create(call, address, bytes, owner); });
    });
  } else if (function.is_about_contexts() && succeeded(status)) {
    const Word first = function.role == kResetCurrentDevice ? current_for(function).device : arguments[0];
    process.with_ledger(
        [&](Ledger& ledger) { ledger.end(ledger.contexts().note(function, first, arguments[1])); });
  } else if (function.role == kHold && succeeded(status)) {
    const auto object = [&](int i) {
      return function.objects[i].type == Type::none ? 0 : arguments[function.objects[i].position];
    };
    process.with_ledger([&](Ledger& ledger) { ledger.hold(object(0), {object(1), object(2)}); });
  } else if (function.role == kLookUp && succeeded(status)) {
    Word& found = *arguments.pointer(1);
    found = stand_in_for(std::bit_cast<const char*>(arguments[0]), found);
  }
  return status;
}

Word dispatch(const Function& function, const Arguments& arguments, Word real, Caller caller) {
  // An exception or a longjmp leaves a call without returning through here.
  if (thread.outermost != nullptr && !thread.caller.encloses(caller)) thread = {};
  const Call call{&function, thread.outermost, thread.outermost != nullptr ? thread.caller : caller};
  if (function.is_heap()) {
    if (thread.is_in_heap) return call_with(real, arguments[0], arguments[1], arguments[2]);
    thread.is_in_heap = true;
    const Word result = on_heap_call(call, arguments, real);
    thread.is_in_heap = false;
    return result;
  }
  if (thread.is_in_runtime) return arguments.pass_to(real);
  if (call.inside != nullptr && is_vendor(function.library))
    return on_vendors_own_call(function, arguments, real);

  if (call.inside == nullptr) thread = {&function, caller};
  thread.is_in_runtime = !is_vendor(function.library);
  const Word status = (function.role == kDestroy ? on_destroy : on_call)(call, arguments, real);
  thread.is_in_runtime = false;
  thread.outermost = call.inside;
  return status;
}

const Function* tabled(std::string_view symbol) {
  const Function* function = find_function(symbol);
  return function != nullptr && (!function->is_heap() || process.watches_heap()) ? function : nullptr;
}

bool has_untabled_flags() {
  return untabled_flags != nullptr || process.with_ledger([](Ledger& ledger) {
    untabled_flags = ledger.record().header().called_untabled;
  });
}

}  // namespace

extern "C" [[gnu::used]] Word caulk_audit_dispatch(Word a, Word b, Word c, Word d, Word e, Word f, double x0,
                                                   double x1, double x2, double x3, double x4, double x5,
                                                   double x6, double stand_in, Spilled spilled) {
  const Word binding = bindings[std::bit_cast<Word>(stand_in)].load(std::memory_order_relaxed);
  const Caller caller{std::bit_cast<Word>(__builtin_return_address(0)),
                      std::bit_cast<Word>(__builtin_dwarf_cfa())};
  return dispatch(function_numbered(binding >> kAddressBits),
                  {{a, b, c, d, e, f}, {x0, x1, x2, x3, x4, x5, x6}, spilled},
                  binding & ((Word{1} << kAddressBits) - 1), caller);
}

bool is_watched(std::string_view symbol) { return tabled(symbol) != nullptr || find_untabled(symbol); }

Word stand_in_for(std::string_view symbol, Word real) {
  const auto first = std::bit_cast<Word>(+caulk_audit_stand_ins);
  if (real == 0 || real - first < kStandIns * kStandInBytes) return real;
  Word binding = real;
  if (const Function* function = tabled(symbol)) {
    binding |= Word{number_of(*function)} << kAddressBits;
  } else if (const std::optional library = find_untabled(symbol); library && has_untabled_flags()) {
    binding |= kIsUntabled | Word{*library} << kAddressBits;
  } else {
    return real;
  }
  for (Word tries = 0; tries < kStandIns && real >> kAddressBits == 0; ++tries) {
    const Word number = (hash_of(binding) + tries) % kStandIns;
    Word found = 0;
    if (bindings[number].compare_exchange_strong(found, binding) || found == binding) {
      return first + number * kStandInBytes;
    }
  }
  process.with_ledger([](Ledger& ledger) { ledger.record().header().missed_calls = true; });
  return real;
}

}  // namespace caulk::audit
