// Appends to this process's record. No descriptor stays open for the program to find or close.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "audit/record.hpp"
#include "audit/watcher/memory.hpp"

namespace caulk::audit {

// Whatever adds to the record throws std::bad_alloc if there is no room.
class RecordWriter {
 public:
  RecordWriter(const char* folder, std::pmr::memory_resource* memory) : texts_(memory) {
    std::snprintf(path_, sizeof path_, "%s/XXXXXX", folder);
    const int file = mkostemp(path_, O_CLOEXEC);
    void* mapped = mmap(nullptr, record::kMostBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    bytes_ = static_cast<char*>(mapped);
    add(record::Header{.format = record::kFormat, .pid = getpid()});
    header().executable = text(readlink("/proc/self/exe", absolute_, PATH_MAX - 1) > 0 ? absolute_ : "?");
  }

  template <class T>
  T& at(record::Ref ref) {
    return *reinterpret_cast<T*>(bytes_ + ref);
  }
  record::Header& header() { return at<record::Header>(0); }

  template <class T>
  record::Ref add(const T& item) {
    const record::Ref ref = take(sizeof item);
    at<T>(ref) = item;
    return ref;
  }

  // Adds the items, and then one of zeros.
  template <class T>
  record::Ref add_list(const T* items, std::size_t count) {
    const record::Ref ref = take((count + 1) * sizeof(T));
    std::memcpy(bytes_ + ref, items, count * sizeof(T));
    return ref;
  }

  // Puts the item first in a linked list, which is whole even if the process dies meanwhile.
  template <class T>
  record::Ref link(record::Ref& first, T item) {
    item.next = first;
    const record::Ref ref = add(item);
    std::atomic_signal_fence(std::memory_order_release);
    return first = ref;
  }

  // Each text is stored once.
  record::Ref text(std::string_view text) {
    record::Ref& ref = texts_[std::hash<std::string_view>()(text)];
    if (ref == 0) ref = add_list(text.data(), text.size());
    return ref;
  }

  record::Ref text_from(const RecordWriter& other, record::Ref ref) {
    return ref == 0 ? 0 : text(other.bytes_ + ref);
  }

  // The loader's name for a file, made absolute by the working directory of its first mention.
  record::Ref path(const char* name) {
    if (*name == 0) return header().executable;
    if (*name == '/') return text(name);
    record::Ref& ref = texts_[~std::hash<std::string_view>()(name)];
    if (ref == 0) ref = text(realpath(name, absolute_) != nullptr ? absolute_ : name);
    return ref;
  }

 private:
  record::Ref take(std::size_t bytes) {
    const std::size_t start = used_;
    used_ += (bytes + 7) / 8 * 8;
    if (used_ > reserved_) reserve(used_ + used_ / 4 + 4096);
    return start;
  }

  // Ahead of time, since a full disk would otherwise kill the program with SIGBUS. Unlike open and close, the
  // bare system calls never cancel the thread.
  void reserve(std::size_t bytes) {
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    if (bytes > record::kMostBytes || bytes > limit.rlim_cur) throw std::bad_alloc();
    const long file = syscall(SYS_openat, AT_FDCWD, path_, O_RDWR | O_CLOEXEC);
    const int error = posix_fallocate(file, reserved_, bytes - reserved_);
    syscall(SYS_close, file);
    if (error != 0) throw std::bad_alloc();
    reserved_ = bytes;
  }

  char path_[PATH_MAX] = {}, absolute_[PATH_MAX] = {};
  char* bytes_ = nullptr;
  std::size_t used_ = 0, reserved_ = 0;
  Table<record::Ref> texts_;
};

}  // namespace caulk::audit
