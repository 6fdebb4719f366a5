#include "audit/watcher/ledger.hpp"

#include <utility>

namespace caulk::audit {
namespace {

constexpr std::size_t kRememberedOfEachType = 1024;

}  // namespace

void Ledger::count(const Call& call) {
  record::Header& header = record_.header();
  const Function& function = *call.function;
  if (function.role == kStep) {
    ++header.now[record::kSteps];
    return;
  }
  ++header.libraries[function.library].calls;
  if (function.role == kDestroy || function.role == kPoll || function.role == kLookUp ||
      function.is_about_contexts())
    return;
  ++header.now[record::kCallsAndMallocs];
  if (call.inside != nullptr || function.is_heap()) return;
  ++header.now[record::kCalls];
  header.last_call = header.now;
}

void Ledger::on_unload(bool is_vendor) {
  stacks_.forget_addresses();
  if (!is_vendor) return;
  for (auto& [address, object] : objects_) object.release = {};
}

record::Ref Ledger::site_of(const Call& call, Type type) {
  const bool is_heap = type == Type::host_memory;
  const record::Stack stack = stacks_.take(call.caller, is_heap && call.inside == nullptr);
  const Function& outermost = call.inside != nullptr ? *call.inside : *call.function;
  record::Ref& site =
      sites_[hash_of(stack.native, stack.python, number_of(*call.function), number_of(outermost))];
  if (site != 0) return site;
  const std::uint64_t place =
      hash_of(stacks_.place_of(stack), number_of(*call.function), number_of(outermost));
  // A library uses what it makes for itself in ways that are not watched.
  const Nature nature = call.inside != nullptr && !is_heap ? Nature::kOpaque : nature_of(type);
  const record::Site made{.type = record_.text(name_of(type)),
                          .call = record_.text(call.function->name),
                          .inside = call.inside != nullptr ? record_.text(outermost.name) : 0,
                          .library = outermost.library,
                          .nature = nature,
                          .stack = stack};
  return site = record_.link(record_.header().sites, census_.enrol(made, place));
}

Ledger::Object* Ledger::find(Word address) {
  const auto found = objects_.find(address);
  return found != objects_.end() ? &found->second : inherit(address);
}

// An ancestor's object comes over when it is first mentioned. It is that process's to count, and to release.
Ledger::Object* Ledger::inherit(Word address) {
  for (Ledger* ancestor = parent_; ancestor != nullptr; ancestor = ancestor->parent_) {
    const auto node = ancestor->objects_.extract(address);
    if (node.empty()) continue;
    RecordWriter& theirs = ancestor->record_;
    Object& object = objects_[address] = node.mapped();
    record::Ref& site = inherited_sites_[std::bit_cast<Word>(&theirs.at<record::Site>(object.block.site))];
    if (site == 0) {
      const auto& old = theirs.at<record::Site>(object.block.site);
      site = record_.add(record::Site{.type = record_.text_from(theirs, old.type),
                                      .call = record_.text_from(theirs, old.call),
                                      .inside = record_.text_from(theirs, old.inside),
                                      .library = old.library,
                                      .stack = stacks_.copy_from(theirs, old.stack)});
    }
    object.block = {.site = site};
    object.destroy_stack = stacks_.copy_from(theirs, object.destroy_stack);
    object.release = {};
    return &object;
  }
  return nullptr;
}

Ledger::Object* Ledger::find(Identity identity) {
  Object* object = find(identity.address);
  return object != nullptr && object->serial == identity.serial ? object : nullptr;
}

void Ledger::let_go(Object& holder) {
  for (Identity& identity : holder.held) {
    Object* held = identity.address != 0 ? find(identity) : nullptr;
    if (held != nullptr && --held->holders == 0 && std::exchange(held->is_overdue, false)) {
      destroyed_[static_cast<int>(held->type)].push_front(identity);
    }
    identity = {};
  }
}

void Ledger::retire(Object& object) {
  census_.remove(object.block);
  let_go(object);
  object.owners = 0;
}

void Ledger::create(const Call& call, Word address, std::uint64_t bytes, Owner context) {
  const Type type = call.function->objects[0].type;
  if (parent_ != nullptr) inherit(address);
  Object& object = objects_[address];
  // A library may hand out one object many times. Memory that comes again went with its context.
  if (object.owners != 0 && object.type == type && !is_memory(type)) {
    ++object.owners;
    return;
  }
  if (object.owners != 0) retire(object);
  object = {.block = census_.add(site_of(call, type), bytes),
            .type = type,
            .context = context,
            .serial = ++serials_,
            .owners = 1};
}

void Ledger::end(Owner context) {
  if (context == Owner::kNone) return;
  std::erase_if(objects_, [&](const auto& entry) {
    const Object& object = entry.second;
    if (object.context == context && object.owners != 0) census_.strike_off(object.block);
    return object.context == context;
  });
}

void Ledger::fail(const Call& call, std::uint64_t bytes) {
  auto& site = record_.at<record::Site>(site_of(call, call.function->objects[0].type));
  ++site.failed;
  site.failed_bytes += bytes;
}

void Ledger::report(const Call& call, const Object& object, Type holder) {
  const record::Stack stack = stacks_.take(call.caller, false);
  record::Ref& misuse =
      misuses_[hash_of(stack.native, stack.python, number_of(*call.function), object.block.site,
                       object.destroy_stack.native, object.destroy_stack.python)];
  if (misuse == 0) {
    misuse = record_.link(record_.header().misuses,
                          record::Misuse{.site = object.block.site,
                                         .call = record_.text(call.function->name),
                                         .destroy_call = record_.text(object.destroyer->name),
                                         .holder = record_.text(name_of(holder)),
                                         .is_destroy = call.function->role == kDestroy,
                                         .stack = stack,
                                         .destroy_stack = object.destroy_stack});
  }
  ++record_.at<record::Misuse>(misuse).count;
}

void Ledger::use(const Call& call, Type type, Word address) {
  const Object* found = find(address);
  if (found == nullptr || found->type != type) return;
  const Object& object = *found;
  if (object.owners == 0) return report(call, object, Type::none);
  census_.note_use(object.block);
  if (call.function->role == kHold) return;
  for (const Identity identity : object.held) {
    const Object* held = identity.address != 0 ? find(identity) : nullptr;
    if (held != nullptr) held->owners == 0 ? report(call, *held, type) : census_.note_use(held->block);
  }
}

void Ledger::hold(Word holder, const Word (&held)[2]) {
  const auto found = objects_.find(holder);
  if (found == objects_.end() || found->second.owners == 0) return;
  let_go(found->second);
  for (int i = 0; i < 2; ++i) {
    const auto other = objects_.find(held[i]);
    if (other == objects_.end()) continue;
    ++other->second.holders;
    found->second.held[i] = {held[i], other->second.serial};
  }
}

Ledger::State Ledger::destroy(const Call& call, Word address) {
  const Type type = call.function->objects[0].type;
  Object* found = find(address);
  if (found == nullptr && has_lost_parent_ && address != 0) record_.header().missed_inheritance = true;
  if (found == nullptr) return State::kUnknown;
  Object& object = *found;
  if (object.type != type && !(is_memory(type) && is_memory(object.type))) return State::kUnknown;
  if (object.owners == 0) return State::kDestroyed;
  if (--object.owners != 0) return State::kUnknown;
  retire(object);
  object.destroyer = call.function;
  object.destroy_stack = stacks_.take(call.caller, false);
  destroyed_[static_cast<int>(type)].push_back({address, object.serial});
  return State::kLive;
}

void Ledger::report_double_destroy(const Call& call, Word address) {
  const auto found = objects_.find(address);
  if (found != objects_.end() && found->second.owners == 0) report(call, found->second, Type::none);
}

void Ledger::delay(Word address, Release release) {
  const auto found = objects_.find(address);
  if (found != objects_.end()) found->second.release = release;
}

Release Ledger::take_overdue(Type type) {
  for (auto& queue = destroyed_[static_cast<int>(type)]; queue.size() > kRememberedOfEachType;) {
    const Identity oldest = queue.front();
    queue.pop_front();
    Object* object = find(oldest);
    if (object == nullptr) continue;
    object->is_overdue = true;
    if (object->holders != 0) continue;
    const Release release = object->release;
    objects_.erase(oldest.address);
    if (release.function != 0)
      return {release.function, release.object, queue.size() <= kRememberedOfEachType};
  }
  return {};
}

void Ledger::forget(Word address, State only_if) {
  inherit(address);
  const auto found = objects_.find(address);
  if (found == objects_.end() || (found->second.owners != 0) != (only_if == State::kLive)) return;
  if (only_if == State::kLive) retire(found->second);
  objects_.erase(found);
}

void Ledger::allocate(const Call& call, Word address, std::uint64_t bytes) {
  const Function& outermost = call.inside != nullptr ? *call.inside : *call.function;
  const std::uint64_t key = hash_of(stacks_.fingerprint(call.caller, call.inside == nullptr),
                                    number_of(*call.function), number_of(outermost));
  const auto [found, is_first] = heap_stacks_.try_emplace(key, HeapStack{address, bytes});
  if (is_first) {
    siteless_[address] = key;
    return;
  }
  HeapStack& stack = found->second;
  if (stack.site == 0) {
    stack.site = site_of(call, Type::host_memory);
    if (const auto first = siteless_.find(stack.first); first != siteless_.end() && first->second == key) {
      siteless_.erase(first);
      restore(stack.first, {stack.site, stack.first_bytes});
    }
  }
  restore(address, {stack.site, bytes});
}

void Ledger::restore(Word address, Block block) {
  Block& known = heap_[address];
  census_.remove(known);  // Its `free` went unseen, if there is one.
  known = census_.add(block.site, block.bytes);
}

Block Ledger::free(Word address) {
  const auto found = heap_.find(address);
  if (found == heap_.end()) {
    siteless_.erase(address);
    return {};
  }
  const Block block = found->second;
  heap_.erase(found);
  census_.remove(block);
  return block;
}

}  // namespace caulk::audit
