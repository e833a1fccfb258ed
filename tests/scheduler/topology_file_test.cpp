#include "scheduler/topology/topology_file.h"

#include "runtime/text.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = text.find(from); at != std::string::npos;
       at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

/// The groups that a dry run makes, as "01 23", with GPUs from 10 up as letters.
std::string partition_of(const std::filesystem::path& file, int group_size) {
  std::vector<std::string> groups;
  for (const PlannedTrial& trial :
       dry_run(Resources{.gpus = group_size}, {.topology = file}).placements) {
    std::string& group = groups.emplace_back();
    for (const int gpu : trial.gpus) group += std::string_view("0123456789abcdef").at(gpu);
  }
  std::ranges::sort(groups);
  return join(groups, " ");
}

struct KnownNode {
  std::string file;
  std::string links;  ///< The number of pairs with each kind of link.
  std::string numa;
  std::string pairs;
  std::string quads;
};

class KnownTopology : public ::testing::TestWithParam<KnownNode> {};

TEST_P(KnownTopology, GivesItsLinksAndABestPartition) {
  std::filesystem::path file = source_file("tests/scheduler/topologies") / GetParam().file;
  if (!std::filesystem::exists(file)) file = source_file("../shared/topologies") / GetParam().file;
  if (!std::filesystem::exists(file.parent_path()))
    GTEST_SKIP() << "there is no ../shared/topologies beside the checkout";
  const Topology node = read_topology_file(file);
  std::map<std::string, int> pairs;
  std::string numa;
  for (std::size_t from = 0; from < node.gpus.size(); ++from) {
    numa += node.gpus[from].numa ? std::to_string(node.gpus[from].numa.value_or(0)) : "-";
    for (std::size_t to = 0; to < from; ++to) ++pairs[node.links[from][to].name()];
  }
  std::string links;
  for (const auto& [name, count] : pairs) links += name + ":" + std::to_string(count) + " ";
  EXPECT_EQ(trim(links), GetParam().links);
  EXPECT_EQ(numa, GetParam().numa);
  EXPECT_EQ(partition_of(file, 2), GetParam().pairs);
  EXPECT_EQ(partition_of(file, 4), GetParam().quads);

  const Topology reread = parse_topology(format_topology_json(node));
  EXPECT_EQ(reread.gpus, node.gpus);
  EXPECT_EQ(reread.links, node.links);
}

std::string name_of_file(const ::testing::TestParamInfo<KnownNode>& test) {
  return replaced(replaced(test.param.file, "-", "_"), ".", "_");
}

// Made-up nodes, whose best groups are not runs of consecutive GPUs.
INSTANTIATE_TEST_SUITE_P(Own, KnownTopology,
                         ::testing::Values(KnownNode{"ring.txt", "NV1:4 NV2:4 SYS:20", "--------",
                                                     "07 12 34 56", "0127 3456"},
                                           KnownNode{"interleaved-with-nics.txt", "NV4:2 SYS:4",
                                                     "0202", "02 13", "0123"},
                                           KnownNode{"nvlink-pairs.xml", "NV2:2 PHB:4", "0000",
                                                     "03 12", "0123"}),
                         name_of_file);

// Real nodes. Where partitions tie, corral takes the one with the lowest numbers.
INSTANTIATE_TEST_SUITE_P(
    Shared, KnownTopology,
    ::testing::Values(
        KnownNode{"nvidiaDGX2.xml", "NV6:120", "0000000011111111", "01 23 45 67 89 ab cd ef",
                  "0123 4567 89ab cdef"},
        KnownNode{"power8gpudistances.xml", "NV2:2 SYS:4", "0011", "01 23", "0123"},
        KnownNode{"turin-4gpu-nvml.xml", "NV6:6", "1267", "01 23", "0123"},
        KnownNode{"coral-lassen.xml", "PIX:2 SYS:4", "0088", "01 23", "0123"},
        KnownNode{"g4dnmetal.xml", "NODE:8 PHB:4 SYS:16", "00001111", "01 23 45 67", "0123 4567"},
        KnownNode{"p3dn.24xl-topo.xml", "PHB:28", "--------", "01 23 45 67", "0123 4567"},
        KnownNode{"p4d.24xl-topo.xml", "NODE:8 PHB:4 SYS:16", "00001111", "01 23 45 67",
                  "0123 4567"},
        KnownNode{"p5.48xl-topo.xml", "NODE:12 SYS:16", "00001111", "01 23 45 67", "0123 4567"},
        KnownNode{"topo-dgx1-v100.txt", "NV1:8 NV2:8 SYS:12", "--------", "03 12 47 56",
                  "0123 4567"},
        KnownNode{"topo-8xh100-nvswitch.txt", "NV18:28", "00001111", "01 23 45 67", "0123 4567"},
        KnownNode{"topo-8x4090-pcie.txt", "NODE:12 PHB:4 SYS:12", "00000011", "01 23 45 67",
                  "0123 4567"},
        KnownNode{"topo-8xa6000-bridged-pairs.txt", "NODE:8 NV4:4 SYS:16", "00001111",
                  "01 23 45 67", "0123 4567"},
        KnownNode{"topo-4xh100-nics.txt", "NV6:6", "3175", "01 23", "0123"}),
    name_of_file);

class TopologyFile : public ScratchTest {
 protected:
  Topology read(const std::string& text) const { return read_topology_file(write("node", text)); }

  void expect_refused(const std::string& text, const std::string& line_and_problem) const {
    const Outcome outcome = run_corral({"plan", "--gpus", "2", "--topology", write("node", text)});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("node:" + line_and_problem));
    EXPECT_EQ(outcome.out, "");
  }
};

TEST(PastedMatrix, ABlankOrCutListOfCpusSetsNoLimit) {
  const std::string header = "GPU0 GPU1 CPU Affinity NUMA Affinity GPU NUMA ID\n";
  const Topology blank = parse_smi_matrix(header + "GPU0 X SYS 0-15 0 N/A\nGPU1 SYS X   1 N/A");
  EXPECT_THAT(blank.gpus.at(1).cpus, IsEmpty());
  EXPECT_EQ(blank.gpus.at(1).numa, 1);
  EXPECT_EQ(blank.cpu_capacity, std::nullopt);
  const Topology cut =
      parse_smi_matrix(header + "GPU0 X SYS 0,2,4,6,8,10 0 N/A\nGPU1 SYS X 1,3,5,7,9,11,1 1,3 N/A");
  EXPECT_THAT(cut.gpus.at(1).cpus, ElementsAre(1, 3, 5, 7, 9, 11));
  EXPECT_EQ(cut.gpus.at(1).numa, std::nullopt);
  EXPECT_EQ(cut.cpu_capacity, std::nullopt);
}

TEST_F(TopologyFile, APastedMatrixMeansTheSameInEveryForm) {
  const std::string clean = bridged_pairs_matrix();
  const std::map<std::string, std::string> forms{
      {"CRLF and a BOM", "\xEF\xBB\xBF" + replaced(clean, "\n", "\r\n")},
      {"carriage returns alone", replaced(clean, "\n", "\r")},
      {"spaces, indented", replaced(replaced(clean, "\t", "    "), "\n", "\n   ")},
      {"no-break spaces", replaced(clean, "\t", "\u00a0 ")},
      {"a prompt and a fence", "```\nme@box:~$ nvidia-smi topo -m\n" + clean + "```\n"},
      {"a Markdown table", "| " + replaced(replaced(clean, "\t", " | "), "\n", " |\n| ")},
      {"links run together", replaced(replaced(clean, "\tNODE", "NODE"), "SYS\t", "SYS")},
      {"no leading tab", clean.substr(1)},
      {"underlined",
       "\t\x1b[4m" + replaced(clean.substr(1), "NUMA Affinity", "NUMA Affinity\x1b[0m")},
      {"underlined, without the escape byte",
       "\t[4m" + replaced(clean.substr(1), "NUMA Affinity", "NUMA Affinity[0m")},
      {"fused cells", replaced(replaced(clean, "47\t0", "470"), "63\t1", "631")},
      {"GPU NUMA ID",
       replaced(replaced(replaced(clean, "NUMA Affinity", "NUMA Affinity\tGPU NUMA ID"), "\t0\n",
                         "\t0\t\tN/A\n"),
                "\t1\n", "\t1\t\tN/A\n")},
      {"legends",
       clean + "\nLegend:\n\n  X    = Self\n  NV#  = NVLinks\n\nNIC Legend:\n\n  NIC0: mlx5_0\n"}};
  const Topology expected = read(clean);
  ASSERT_EQ(expected.cpu_capacity, 64);
  ASSERT_EQ(expected.gpus.at(7).numa, 1);
  for (const auto& [form, text] : forms) {
    EXPECT_EQ(read(text).gpus, expected.gpus) << form;
    EXPECT_EQ(read(text).links, expected.links) << form;
  }
}

TEST_F(TopologyFile, AFileThatIsNotUtf8IsRefusedWithTheByteAndTheRemedy) {
  std::string utf16 = "\xFF\xFE";
  for (const char letter : bridged_pairs_matrix()) utf16 += {letter, '\0'};
  expect_refused(utf16,
                 "1: the byte 0xFF is not UTF-8 text, so this file is in UTF-16 or another "
                 "encoding, or is binary data; save it as UTF-8");
  expect_refused("\ncaf\xE9$\n" + bridged_pairs_matrix(), "2: the byte 0xE9 is not UTF-8");
}

TEST_F(TopologyFile, AffinityThatIsNotGivenStaysUnknown) {
  for (const char* cells : {"0-7\t0-1", "0-7\tN/A", "N/A\tN/A", "\t"}) {
    const Topology node =
        read(replaced("\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\nGPU0\t X "
                      "\tPHB\tSYS\t@\nGPU1\tPHB\t X \tSYS\t@\nNIC0\tSYS\tSYS\t X \n",
                      "@", cells));
    ASSERT_EQ(node.gpus.size(), 2) << cells;
    EXPECT_EQ(node.gpus[1].numa, std::nullopt) << cells;
    EXPECT_EQ(node.gpus[1].cpus.size(), cells[0] == '0' ? 8 : 0) << cells;
  }
}

TEST_F(TopologyFile, XmlGivesPciPathsAndLocality) {
  const Topology node = read("\xEF\xBB\xBF" + replaced(two_socket_xml(), "\n", "\r\n"));
  ASSERT_EQ(node.gpus.size(), 8);
  EXPECT_EQ(node.links[0][1].name() + node.links[0][2].name() + node.links[0][4].name(),
            "PIXPHBSYS");
  EXPECT_THAT(node.gpus[5].cpus, ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(node.memory_bytes, 128ULL << 30U);
}

TEST_F(TopologyFile, ADamagedFileExitsWithTwoAndNamesTheLine) {
  const std::string matrix = bridged_pairs_matrix();
  expect_refused("", "1: the file is empty");
  expect_refused(std::string("GPU0\n\x7f"
                             "ELF\0\0",
                             11),
                 "2: this is binary");
  expect_refused("just some notes\n", "1: this is not hwloc XML");
  expect_refused(matrix.substr(0, matrix.rfind("GPU6")), "7: the file ends before the row of GPU6");
  expect_refused(matrix.substr(0, matrix.rfind("NODE")), "9: the row of GPU7 has 5 of its 8 links");
  expect_refused(replaced(matrix, "GPU1\tNV4", "GPU1\tNV2"),
                 "3: GPU1 to GPU0 is NV2, but the way back is NV4");
  const std::string xml = two_socket_xml();
  expect_refused(xml.substr(0, xml.find("<object type=\"PU\"")),
                 "5: the file ends before </topology>");
  const std::string json = format_topology_json(read(matrix));
  expect_refused(json.substr(0, json.find("\"number\":3")), "5: ");
  expect_refused(replaced(json, R"(["NV4","X")", R"(["NV2","X")"),
                 "3: the link from GPU 1 to GPU 0 differs");
}

TEST_F(TopologyFile, ATruncatedFileIsNeverReadAsADifferentNode) {
  const std::string without_numa =
      replaced(replaced(replaced(bridged_pairs_matrix(), "\tNUMA Affinity", ""), "\t0\n", "\n"),
               "\t1\n", "\n");
  for (const std::string& whole :
       {bridged_pairs_matrix(), without_numa, format_topology_json(simulated_node(2))}) {
    const Topology expected = parse_topology(whole);
    for (std::size_t size = 0; size < whole.size(); ++size) {
      error_of<TopologySyntaxError>([&] {
        const Topology node = parse_topology(whole.substr(0, size));
        EXPECT_EQ(node.gpus, expected.gpus) << "cut at " << size;
        EXPECT_EQ(node.links, expected.links) << "cut at " << size;
      });
    }
  }
}

}  // namespace
}  // namespace corral::test
