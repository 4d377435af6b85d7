# shapevm_precompile(<target> [<header>...]): precompiles those and the usual standard headers, whose parsing would be a
# third of the build's time. A compiler uses the result only for sources that have the target's own -O.
function(shapevm_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <atomic> <bit> <charconv> <chrono> <cmath> <cstring> <deque> <functional> <limits> <map> <memory>
    <mutex> <numeric> <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> ${ARGN})
endfunction()
