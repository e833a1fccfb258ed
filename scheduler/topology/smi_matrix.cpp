#include <re2/re2.h>

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "runtime/text.h"
#include "scheduler/topology/topology_file.h"

namespace corral::detail {
namespace {

using Words = std::vector<std::string_view>;

/// Drops the codes that underline or colour text, with or without their escape byte, and Markdown's
/// bars and emphasis. Turns the no-break spaces of web pages into plain ones, and parts cells that
/// a narrow column has run together, as in "NV12NV12" or "SYS0-15".
std::string without_decoration(std::string_view text) {
  static const RE2 decoration(R"(\x1b|\^\[|\[[0-9;]*m|\xC2\xA0|[|*`])", RE2::Latin1);
  static const RE2 label_or_link(R"((?:GPU|NIC|NV)\d+|PIX|PXB|PHB|NODE|SYS|SOC|N/A|CPU|NUMA)",
                                 RE2::Latin1);
  std::string plain(text);
  RE2::GlobalReplace(&plain, decoration, " ");
  RE2::GlobalReplace(&plain, label_or_link, R"( \0 )");
  return plain;
}

/// nvidia-smi cuts a long list of single CPUs off at the width of its column, with no sign of that.
bool may_be_cut(std::string_view cpus) {
  constexpr std::size_t kWidthOfACutList = 12;
  return cpus.ends_with(',') || (cpus.size() >= kWidthOfACutList &&
                                 split(cpus, ',').back().find('-') == std::string_view::npos);
}

std::optional<int> gpu_number(std::string_view label) {
  if (!label.starts_with("GPU")) return std::nullopt;
  const int number = parse_number<int>(label.substr(3)).value_or(-1);
  return number < 0 ? std::nullopt : std::optional(number);
}

/// A row also starts with a GPU's label, but has an X where the GPU meets itself.
bool is_header(const Words& words) {
  return !words.empty() && gpu_number(words[0]) && std::ranges::count(words, "X") == 0 &&
         (words.size() == 1 || gpu_number(words[1]) || std::ranges::count(words, "Affinity") > 0);
}

/// Splits a CPU list from the NUMA node that a terminal has run into it, as in "56-111,168-2231".
/// The sign of this is that the last range is as long as the first only without its final digit.
void split_fused_cell(Words& cells) {
  const Words ranges = split(cells[0], ',');
  const auto length = [](std::string_view range) {
    return parse_cpu_list(range).value_or(std::vector<int>()).size();
  };
  const std::string_view last = ranges.back();
  if (ranges.size() < 2 || last.empty() || length(last) == length(ranges[0]) ||
      length(last.substr(0, last.size() - 1)) != length(ranges[0])) {
    return;
  }
  cells.insert(cells.begin() + 1, cells[0].substr(cells[0].size() - 1));
  cells[0].remove_suffix(1);
}

class MatrixParser {
 public:
  explicit MatrixParser(std::string_view text) : text_(without_decoration(text)) {}

  Topology parse() {
    for (const std::string_view line : split(text_, '\n')) {
      ++line_;
      const Words words = split_words(line);
      if (words.empty()) continue;
      last_line_ = line_;
      if (is_header(words)) {
        read_header(words);
      } else if (const std::optional<int> number = gpu_number(words[0])) {
        read_row(*number, words);
        last_row_line_ = line_;
      }
    }
    line_ = last_line_;
    if (numbers_.empty()) {
      line_ = 1;
      fail(
          "this is not hwloc XML, corral's JSON, or 'nvidia-smi topo -m' with its 'GPU0 GPU1 ...' "
          "header");
    }
    if (node_.gpus.size() < numbers_.size()) {
      fail(fmt::format("the file ends before the row of GPU{}; paste all of it",
                       numbers_[node_.gpus.size()]));
    }
    check_last_row();
    gather_cpus();
    return node_;
  }

 private:
  [[noreturn]] void fail(const std::string& problem) const {
    throw TopologySyntaxError(line_, problem);
  }

  void read_header(const Words& words) {
    if (!numbers_.empty()) fail("a second matrix starts here; keep one node in a file");
    const auto affinity = std::ranges::find(words, "Affinity");
    columns_ = affinity == words.end() ? words.size() : affinity - words.begin() - 1;
    has_numa_ = std::ranges::count(words, "Affinity") > 1;
    has_cpus_ = affinity != words.end();
    affinity_columns_ = std::ranges::count(words, "Affinity") + std::ranges::count(words, "ID");
    for (const std::string_view word : words) {
      const std::optional<int> number = gpu_number(word);
      if (!number) break;
      if (!numbers_.empty() && *number <= numbers_.back())
        fail(fmt::format("{} is out of order in the header", word));
      numbers_.push_back(*number);
    }
    if (numbers_.size() > kMaxGpus) fail(fmt::format("a node may have at most {} GPUs", kMaxGpus));
    columns_ = std::max(columns_, numbers_.size());
  }

  void read_row(int number, const Words& words) {
    const std::size_t row = node_.gpus.size();
    if (numbers_.empty())
      fail("this row comes before any 'GPU0 GPU1 ...' header; paste the header too");
    if (row == numbers_.size())
      fail(fmt::format("the header has no column for this row of GPU{}; paste all of it", number));
    if (number != numbers_[row])
      fail(fmt::format("expected the row of GPU{} here, not GPU{}; paste all of it", numbers_[row],
                       number));
    if (words.size() <= columns_) {
      fail(fmt::format(
          "the row of GPU{} has {} of its {} links; paste all of it, without wrapping lines",
          number, words.size() - 1, columns_));
    }
    std::vector<Link> links(numbers_.size());
    for (std::size_t column = 0; column < links.size(); ++column)
      links[column] = read_link(row, column, words[column + 1]);
    node_.links.push_back(std::move(links));
    node_.gpus.push_back({.number = number});
    read_affinity({words.begin() + static_cast<std::ptrdiff_t>(columns_) + 1, words.end()},
                  node_.gpus.back());
  }

  Link read_link(std::size_t row, std::size_t column, std::string_view cell) const {
    const std::string pair = fmt::format("GPU{} to GPU{}", numbers_[row], numbers_[column]);
    if (row == column) {
      if (cell != "X")
        fail(fmt::format("{} is '{}' and should be X; a cell is missing or extra", pair, cell));
      return {};
    }
    const std::optional<Link> link = Link::parse(cell);
    if (!link)
      fail(fmt::format("{} is '{}'; expected NV#, PIX, PXB, PHB, NODE or SYS", pair, cell));
    if (column < row && node_.links[column][row] != *link) {
      fail(fmt::format("{} is {}, but the way back is {}; paste the matrix again", pair, cell,
                       node_.links[column][row].name()));
    }
    return *link;
  }

  void read_affinity(Words cells, Gpu& gpu) {
    // A job that may use none of the GPU's own CPUs sees a blank cell. The row is then one short,
    // and begins with the NUMA node.
    const bool ends_the_file = !cells.empty() && cells[0].end() == std::string_view(text_).end();
    const bool is_blank = has_numa_ && !cells.empty() && !ends_the_file &&
                          cells.size() + 1 == affinity_columns_ && cells[0].size() <= 2 &&
                          parse_number<int>(cells[0]);
    if (is_blank) cells.insert(cells.begin(), "N/A");
    cpu_cells_.push_back(cells.empty() ? "" : cells[0]);
    const bool has_list = !cells.empty() && cells[0] != "N/A";
    if (has_list && has_numa_ && (cells.size() == 1 || cells[1] == "N/A")) split_fused_cell(cells);
    has_numa_cell_.push_back(cells.size() > 1);
    // A range or a list of nodes, or N/A, says that the GPU is near none in particular.
    if (has_numa_ && cells.size() > 1) gpu.numa = parse_number<int>(cells[1]);
    lists_all_cpus_ = lists_all_cpus_ && has_list && !may_be_cut(cells[0]);
    if (has_list) gpu.cpus = read_cpus(cells[0], gpu);
  }

  std::vector<int> read_cpus(std::string_view cell, const Gpu& gpu) const {
    // The cut may have come after a comma, or inside a number, which is then out of order.
    const Words items = split(cell, ',');
    const bool ends_in_a_stub =
        may_be_cut(cell) && items.size() > 1 &&
        items.back().size() < split(items[items.size() - 2], '-').back().size();
    const auto cpus = parse_cpu_list(ends_in_a_stub ? cell.substr(0, cell.rfind(',')) : cell);
    if (!cpus || !has_cpus_)
      fail(fmt::format(
          "'{}' follows the links of GPU{}, and is no CPU list under a 'CPU Affinity' heading",
          cell, gpu.number));
    return *cpus;
  }

  /// Detects a file that is cut off inside the last row's affinity columns. All links are still
  /// there, so the cut shows only by comparison with the other rows.
  void check_last_row() const {
    if (node_.gpus.size() < 2 || last_row_line_ != last_line_) return;
    const Gpu& last = node_.gpus.back();
    const auto extends_the_last = [&](std::string_view cell) {
      return cell != cpu_cells_.back() && cell.starts_with(cpu_cells_.back());
    };
    if ((has_numa_cell_[node_.gpus.size() - 2] && !has_numa_cell_.back()) ||
        std::ranges::any_of(cpu_cells_, extends_the_last)) {
      fail(fmt::format("the file ends inside the row of GPU{}; paste all of it", last.number));
    }
  }

  /// The matrix lists only CPUs that are near a GPU. Unless every list is whole, and together they
  /// run from 0 without a gap, the node may have others, and how many is unknown.
  void gather_cpus() {
    std::set<int> cpus;
    for (const Gpu& gpu : node_.gpus) cpus.insert(gpu.cpus.begin(), gpu.cpus.end());
    node_.cpus.assign(cpus.begin(), cpus.end());
    const int count = static_cast<int>(cpus.size());
    if (lists_all_cpus_ && count > 0 && node_.cpus.back() == count - 1) node_.cpu_capacity = count;
  }

  std::string text_;
  std::size_t line_ = 0;
  std::size_t last_line_ = 1;
  std::size_t last_row_line_ = 0;
  std::vector<int> numbers_;
  Words cpu_cells_;
  std::size_t columns_ = 0;  ///< The link columns: GPUs and network cards.
  std::size_t affinity_columns_ = 0;
  std::vector<bool> has_numa_cell_;
  bool lists_all_cpus_ = true;
  bool has_cpus_ = false;
  bool has_numa_ = false;
  Topology node_;
};

}  // namespace

Topology parse_smi_matrix(std::string_view text) { return MatrixParser(text).parse(); }

}  // namespace corral::detail
