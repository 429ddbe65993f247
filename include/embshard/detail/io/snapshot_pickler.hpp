// A ledger's snapshot in the form that PyTorch's memory viewer reads.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/core/memory_blocks.hpp"
#include "embshard/detail/base/text.hpp"
#include "embshard/detail/io/pickle_writer.hpp"

namespace embshard::detail {

/// The viewer groups blocks by their stacks, so a holder is written as one.
class snapshot_pickler {
 public:
  explicit snapshot_pickler(const memory_snapshot& taken) {
    for (const memory_block& block : taken.blocks) count_gpu(block);
    for (const memory_event& event : taken.history) count_gpu(event.block);
    out_.dictionary([&, this] {
      out_.list_entry("segments", [&, this] {
        for (const memory_block& block : taken.blocks) write_segment(block);
      });
      out_.list_entry("device_traces", [&, this] {
        for (std::size_t device = 0; device < gpus_ + 3; ++device)
          out_.list([&, this] { write_trace(taken.history, device); });
      });
    });
  }

  [[nodiscard]] std::string bytes() const { return out_.finished(); }

 private:
  void count_gpu(const memory_block& block) {
    gpus_ = std::max(gpus_, static_cast<std::size_t>(block.holder->device + 1));
  }

  [[nodiscard]] std::size_t device_of(const memory_holder& holder) const {
    if (holder.kind == memory_kind::device) return static_cast<std::size_t>(holder.device);
    return gpus_ + (holder.kind == memory_kind::host ? 0 : holder.kind == memory_kind::pinned ? 1 : 2);
  }

  void write_frames(const memory_holder& holder) {
    const auto frame = [&, this](std::string_view level, std::string_view name) {
      if (name.empty()) return;
      // The flame graph's input has a line for each stack, with semicolons between frames.
      out_.dictionary([&, this] {
        out_.entry("filename", level), out_.entry("line", 0U), out_.entry("name", as_utf8(name, ";\n"));
      });
    };
    out_.list_entry("frames", [&] {
      frame("role", name_of(holder.role)), frame("table", holder.table), frame("tier", holder.tier),
          frame("memory", name_of(holder.kind));
    });
  }

  void write_segment(const memory_block& block) {
    out_.dictionary([&, this] {
      out_.entry("device", device_of(*block.holder));
      out_.entry("address", block.address);
      for (const char* key : {"total_size", "allocated_size", "active_size", "requested_size"})
        out_.entry(key, block.bytes);
      out_.entry("stream", 0U);
      out_.entry("segment_type", "large");
      out_.value("segment_pool_id");
      out_.tuple([&, this] { out_.value(0U), out_.value(0U); });
      write_frames(*block.holder);
      out_.list_entry("blocks", [&, this] {
        out_.dictionary([&, this] {
          out_.entry("address", block.address), out_.entry("size", block.bytes),
              out_.entry("requested_size", block.bytes);
          out_.entry("state", "active_allocated");
          write_frames(*block.holder);
        });
      });
    });
  }

  void write_trace(const std::vector<memory_event>& history, std::size_t device) {
    for (const memory_event& event : history) {
      if (device_of(*event.block.holder) != device) continue;
      if (event.what == memory_event::action::allocated) write_events(event, {"segment_alloc", "alloc"});
      if (event.what == memory_event::action::freed)
        write_events(event, {"free_requested", "free_completed", "segment_free"});
      if (event.what == memory_event::action::refused) write_events(event, {"oom"});
    }
  }

  void write_events(const memory_event& event, std::initializer_list<std::string_view> actions) {
    const auto time = std::chrono::duration_cast<std::chrono::microseconds>(event.time.time_since_epoch());
    for (const std::string_view action : actions) {
      out_.dictionary([&, this] {
        out_.entry("action", action);
        out_.entry(action == "oom" ? "device_free" : "addr", event.block.address);
        out_.entry("size", event.block.bytes), out_.entry("stream", 0U);
        out_.entry("time_us", static_cast<std::uint64_t>(time.count()));
        write_frames(*event.block.holder);
      });
    }
  }

  pickle_writer out_;
  std::size_t gpus_ = 0;
};

}  // namespace embshard::detail
