#include "runtime/json.h"
#include "runtime/text.h"
#include "study/spec/study_file.h"
#include "support/fixtures.h"

/// What a command is given, and what is read from it.

namespace corral::test {
namespace {

using namespace detail;
using ::testing::Contains;

TEST(FloatText, IsExactAndReadsAsAFloatInYamlAndInArgparse) {
  EXPECT_EQ(to_json(Value::List{0.0, -0.00001, 1e-5, 1e30, -1e20, 2.5e-40, 0.1 + 0.2, INT64_MAX}),
            "[0.0,-0.00001,0.00001,1.0e+30,-100000000000000000000.0,2.5e-40,0.30000000000000004,"
            "9223372036854775807]");
  for (const double number : {-5e-324, -1.7976931348623157e308, 123456789.125})
    EXPECT_EQ(parse_number<double>(float_text(number)), number);
}

class CommandWords : public ScratchTest {
 protected:
  Study study_of(const std::string& words, const std::string& rest) const {
    return read_study(
        write("s.yaml", "metric: loss\nmode: min\ncommand: [echo, " + words + "]\n" + rest));
  }

  /// The first trial's arguments, from the study as a resume would read it.
  std::string line_of(const std::string& words, const std::string& rest) const {
    const Study stored = with_overrides(study_of(words, rest), {"name=stored"}, {});
    const std::vector<std::string> command =
        dry_run(stored, {.simulate = 1}).placements.at(0).command;
    return join(std::vector(command.begin() + 1, command.end()), " ");
  }

  std::vector<std::string> warnings_of(const std::string& words, const std::string& rest) const {
    return dry_run(study_of(words, rest), {.simulate = 1}).warnings;
  }

  std::string refusal(const std::string& words, const std::string& rest) const {
    return error_of<InvalidInput>([&] { line_of(words, rest); });
  }
};

TEST_F(CommandWords, AMapIsAFlagAListANumberOrAllParameters) {
  const std::string space =
      "space: {amp: true, ema: false, sizes: [8, 16], lr: 0.00012, tag: 'a,b'}";
  EXPECT_EQ(
      line_of("{flag: --amp, if: amp}, {flag: --ema, if: ema}, {if: ema, else: --no-ema}", space),
      "--amp --no-ema");
  EXPECT_EQ(
      line_of("{spread: sizes, flag: --sizes}, {number: lr, format: .1e, flag: --lr=}", space),
      "--sizes 8 16 --lr=1.2e-04");
  EXPECT_EQ(line_of("{flag: --amp, if: amp}, {parameters: argparse, except: ema}", space),
            "--amp --lr 0.00012 --sizes 8 16 --tag a,b");
  EXPECT_EQ(line_of("{parameters: hydra}", space),
            "amp=true ema=false lr=0.00012 sizes=[8,16] tag='a,b'");
  EXPECT_EQ(line_of("{parameters: equals, except: [amp, ema, sizes]}", space),
            "--lr=0.00012 --tag=a,b");
}

TEST_F(CommandWords, ANumberKeepsThePointThatItWasTypedWith) {
  EXPECT_EQ(
      line_of("'{a}', '{b}', '{c}', '{d}', '{e}'",
              "space: {a: 0.0, b: 1e3, c: 1000.0, d: {uniform: [16, 17], step: 16}, e: -1e-5}"),
      "0.0 1000 1000.0 16 -0.00001");
}

TEST_F(CommandWords, ANameMayBeAParameterAndThePrefixOfOthers) {
  const std::string rest = R"(space:
  optim: {choice: [sgd, adam]}
  optim.lr: {uniform: [0, 1], when: {optim: sgd}}
  net: {group: {head: mlp, head.width: 8}}
initial: [{optim: sgd, optim.lr: 1}])";
  EXPECT_EQ(line_of("{parameters: hydra}", rest),
            "net.head=mlp net.head.width=8 optim=sgd optim.lr=1.0");
  EXPECT_EQ(with_overrides(study_of("x", rest), {"space.net.head.width=9"}, {}).space.size(), 4);
}

TEST_F(CommandWords, MistakesInAMapAreRefused) {
  const std::string space = "space: {amp: 'no', lr: 1}";
  EXPECT_THAT(refusal("{flag: --amp, if: amp}", space), HasSubstr("a flag needs true or false"));
  EXPECT_THAT(refusal("{flag: --amp, if: anp}", space), HasSubstr("did you mean 'amp'?"));
  EXPECT_THAT(refusal("{flag: --amp}", space), HasSubstr("needs one of the keys"));
  EXPECT_THAT(refusal("{number: lr, format: '{:>9}'}", space), HasSubstr("write it as in .3f"));
  EXPECT_THAT(refusal("{parameters: hidra}", space), HasSubstr("did you mean 'hydra'?"));
  EXPECT_THAT(refusal("{config: none.yaml}", space), HasSubstr("cannot read the base config file"));
  EXPECT_THAT(refusal("x", "space: {n: {choice: [1,000, 10,000]}}"),
              HasSubstr("1,000 would be read as two"));
}

TEST_F(CommandWords, TheDryRunWarnsOfWhatWouldHaveNoEffect) {
  const std::string space =
      "space: {sgd: {choice: [true, false]}, beta: {uniform: [0, 1], when: {sgd: true}}}";
  EXPECT_THAT(warnings_of("--beta, '{beta}', '{sgd}'", space), IsEmpty());
  EXPECT_THAT(
      warnings_of("--verbose, '{beta}'", space),
      ElementsAre(HasSubstr("no word of the command uses sgd"), HasSubstr("loses --verbose too")));
  EXPECT_THAT(warnings_of("{parameters: hydra}", space + "\ncheckpoint: {path: '{trial_dir}/c'}\n"
                                                         "policy: {pbt: {factors: [0.5, 2]}}"),
              Contains(HasSubstr("factors do not apply to a choice, so sgd")));
}

TEST_F(CommandWords, EachTrialGetsItsOwnConfigFileAndMayRunInItsOwnFolder) {
  write("base.yaml",
        "# Notes.\nname: '1'\ntrain: {lr: &lr 0.1, on: yes, at: '${x}'}\nlast: *lr\nall: [{n: 1}]");
  write("base.json", R"({"train": {"lr": 1, "keep": [true]}})");
  const StudyResult result = run_study(read_study(write("s.yaml", R"(metric: loss
mode: min
directory: '{trial_dir}'
space: {train.lr: 1e-5, width: 7}
command: [sh, -c, 'cat "$0" "$1" >seen; echo "$2 $CORRAL_SEED" >seeds; ls "$3" >source',
          {config: base.yaml, set: {all.0.n: '{width}', out: 'run-{trial_id}'}},
          {config: base.json, except: width}, '{trial_seed}', '{source_dir}'])")));
  const std::filesystem::path folder = result.folder / "trials/0";
  EXPECT_EQ(try_read_file(folder / "seen"), R"(name: "1"
train:
  lr: 0.00001
  on: yes
  at: "${x}"
last: 0.00001
all:
  - n: 7
out: "run-0"
{"train":{"keep":[true],"lr":0.00001}}
)");
  const std::string seeds = try_read_file(folder / "seeds").value_or("");
  EXPECT_EQ(split_words(seeds).at(0), split_words(seeds).at(1));
  EXPECT_THAT(try_read_file(folder / "source").value_or(""), HasSubstr("base.json"));
}

TEST_F(CommandWords, JsonMaySpellACharacterAsASurrogatePair) {
  const Study study = read_study(write("s.json", R"({"command": ["echo", "\\ud83d \ud83d\ude00"],
"metric": "loss", "mode": "min"})"));
  EXPECT_EQ(study.command.at(1), "\\ud83d \U0001F600");
}

TEST_F(CommandWords, ReportsMayComeFromTensorBoardsFiles) {
  // corral's own files are read by TensorBoard in another test, so they serve as a script's here.
  const std::string earlier =
      run_study(
          {.command = {"printf",
                       R"(corral: {"loss": 2, "x": 5}\ncorral: {"x": 6}\ncorral: {"loss": 1}\n)"},
           .metric = "loss"})
          .folder /
      "tensorboard";
  const StudyResult result = run_study({.command = {"cp", "-r", earlier, "{trial_dir}"},
                                        .metric = "loss",
                                        .tensorboard = "{trial_dir}"});
  EXPECT_EQ(result.trials.at(0).iterations, 2);
  EXPECT_EQ(result.trials.at(0).metrics, (Metrics{{"loss", 1}, {"step", 3}, {"x", 6}}));
}

TEST_F(CommandWords, AStudyWhoseTrialsReportNothingGivesUpAndShowsThePattern) {
  const Outcome outcome = run_corral({"run", write("s.yaml", R"(command: [echo, "Val Loss: 0.3"]
metric_pattern: 'val loss (\S+)'
metric: loss
mode: min
trials: 40)"),
                                      "--simulate", "1", "--out", path("out")});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err,
              HasSubstr("'val loss (\\S+)' matched none of its lines\n  | Val Loss: 0.3"));
  EXPECT_EQ(read_result(path("out")).state, StudyState::gave_up);
}

TEST_F(CommandWords, AReplayTakesAChangedConstant) {
  run_corral({"run", write("s.yaml", R"(command: [seq, -f, 'corral: {"loss": %g}', '{epochs}']
metric: loss
mode: min
space: {epochs: 2})"),
              "--simulate", "1", "--out", path("out")});
  run_corral({"replay", path("out"), "--out", path("again"), "--set", "space.epochs=5"});
  EXPECT_EQ(read_result(path("again")).trials.at(0).iterations, 5);
}

}  // namespace
}  // namespace corral::test
