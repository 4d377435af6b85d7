#include "api/profiler.hpp"

#include <algorithm>
#include <numeric>

#include "core/json.hpp"
#include "core/text.hpp"

namespace shapevm::api {
namespace {

constexpr std::size_t most_events = 1'000'000;

double seconds(vm::Observer::Time start, vm::Observer::Time end) {
  return std::chrono::duration<double>(end - start).count();
}

/// Written from integers, which no locale changes.
std::string microseconds(vm::Observer::Time start, vm::Observer::Time end) {
  const std::int64_t nanoseconds = std::chrono::nanoseconds(end - start).count();
  return cat({nanoseconds / 1000, ".", std::to_string(1000 + nanoseconds % 1000).substr(1)});
}

std::string operator_name(const vm::Instruction& instruction) {
  if (instruction.opcode == vm::Opcode::alloc) return "alloc";
  return instruction.op != nullptr ? instruction.op->name : "";
}

void sort_by_time(std::vector<ProfileRow>& rows) {
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.seconds() > b.seconds(); });
}

}  // namespace

Profiler::Profiler(const vm::Executable& executable, bool with_trace)
    : executable_(executable),
      with_trace_(with_trace),
      origin_(Time::clock::now()),
      rows_(executable.functions.size()) {}

ProfileRow& Profiler::row_for(std::uint32_t function, const std::vector<std::uint32_t>& instructions) {
  if (const auto found = rows_[function].find(instructions); found != rows_[function].end()) return found->second;
  ProfileRow row;
  std::vector<std::string> names;
  for (const std::uint32_t pc : instructions) {
    row.locations.push_back(vm::locations_of(executable_, {function, pc}).front());
    std::string name = operator_name(executable_.functions[function].code[pc]);
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  row.op = names.empty() ? "(checks and moves)" : join(names, "+");
  return rows_[function][instructions] = std::move(row);
}

void Profiler::add_event(Phase phase, const ProfileRow* row, Time start, Time end) {
  if (with_trace_ && events_.size() < most_events) events_.push_back({phase, row, start, end});
}

void Profiler::region_ran(vm::Site site, const vm::Region& region, const std::int64_t* slots,
                          std::span<const Time> times) {
  std::vector<std::uint32_t> whole(region.end - region.begin);
  std::iota(whole.begin(), whole.end(), region.begin);
  std::vector<ProfileRow*> rows;
  for (std::size_t i = 0; i < region.steps.size(); ++i) {
    const vm::Step& step = region.steps[i];
    ProfileRow& row = row_for(site.function, step.sources.empty() ? whole : step.sources);
    row.kernel_seconds += seconds(times[i + 2], times[i + 3]);
    row.flops += static_cast<double>(slots[step.work_slot]) * static_cast<double>(slots[step.unit_flops_slot]);
    row.bytes += static_cast<double>(slots[step.bytes_slot]);
    add_event(Phase::kernel, &row, times[i + 2], times[i + 3]);
    rows.push_back(&row);
  }
  if (rows.empty()) rows.push_back(&row_for(site.function, whole));
  add_event(Phase::shape, rows.front(), times[0], times[1]);
  add_event(Phase::allocation, rows.front(), times[1], times[2]);

  std::sort(rows.begin(), rows.end());
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  for (ProfileRow* row : rows) {
    ++row->calls;
    row->shape_seconds += seconds(times[0], times[1]) / static_cast<double>(rows.size());
    row->allocation_seconds += seconds(times[1], times[2]) / static_cast<double>(rows.size());
  }
}

void Profiler::direct_ran(vm::Site site, Time start, Time end) {
  ProfileRow& row = row_for(site.function, {site.pc});
  ++row.calls;
  row.kernel_seconds += seconds(start, end);
  add_event(Phase::kernel, &row, start, end);
}

void Profiler::run_ended(Time start) {
  ++runs_;
  add_event(Phase::run, nullptr, start, Time::clock::now());
}

Profile Profiler::profile() const {
  Profile profile{runs_};
  for (const auto& function : rows_) {
    for (const auto& [instructions, row] : function) {
      profile.instructions.push_back(row);
      auto total = std::ranges::find(profile.operators, row.op, &ProfileRow::op);
      if (total == profile.operators.end()) total = profile.operators.insert(total, {row.op});
      total->calls += row.calls;
      total->shape_seconds += row.shape_seconds;
      total->allocation_seconds += row.allocation_seconds;
      total->kernel_seconds += row.kernel_seconds;
      total->flops += row.flops;
      total->bytes += row.bytes;
    }
  }
  sort_by_time(profile.instructions);
  sort_by_time(profile.operators);
  return profile;
}

std::string Profiler::trace() const {
  constexpr const char* categories[] = {"run", "shape", "allocation", "kernel"};
  std::string text = R"({"displayTimeUnit": "ns", "traceEvents": [)";
  for (const auto& event : events_) {
    const char* category = categories[static_cast<int>(event.phase)];
    text += cat({&event == events_.data() ? "\n" : ",\n", R"({"ph": "X", "pid": 1, "tid": 1, "cat": ")", category,
                 R"(", "name": )", json::quoted(event.phase == Phase::kernel ? event.row->op : category), R"(, "ts": )",
                 microseconds(origin_, event.start), R"(, "dur": )", microseconds(event.start, event.end)});
    if (event.phase == Phase::kernel) {
      const Location& first = event.row->locations.front();
      text += cat({R"(, "args": {"at": )", json::quoted(cat({first.function, ":", first.position})), R"(, "name": )",
                   json::quoted(first.name), R"(, "instruction": )", json::quoted(first.text), "}"});
    }
    text += "}";
  }
  return text + "\n]}\n";
}

}  // namespace shapevm::api
