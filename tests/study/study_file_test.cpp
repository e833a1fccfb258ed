#include "corral/study/file/study_file.h"

#include "corral/runtime/text.h"
#include "corral/study/json.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

class StudyFile : public ScratchTest {
 protected:
  Study read(const std::string& rest, const std::vector<std::string>& overrides = {}) const {
    return read_study(write("s.yaml", "trainable: t\nmetric: loss\nmode: min\n" + rest), overrides);
  }

  Value constant(const std::string& typed) const {
    return std::get<Value>(read("space:\n  x: " + typed).space.at("x"));
  }
  std::string refusal(const std::string& rest) const {
    return error_of<InvalidInput>([&] { read(rest); });
  }
};

TEST_F(StudyFile, ReadsEveryKey) {
  const Study study = read(R"(name: all
program: bin/train
trials: 4
seed: 9
resources: {gpus: 2, ranks: 1, cpus: 3, memory: 1GiB, gpu_memory: 2 GB, require: nvlink, mix_models: yes, bind: false}
max_concurrent: 3
space:
  lr: {loguniform: [1e-3, 1e-1]}
  net: {group: {layers: {int: [1, 8]}, dropout: {uniform: [0, 0.5]}}}
  momentum: {choice: [0.8, no]}
  betas: {const: {first: 0.9}}
search: random
policy: {pbt: {interval: 2, factors: [0.5, 2]}}
stop: {iterations: 100}
checkpoint: {every: 3, keep: 2}
max_failures: 5
timeout: {iteration: 90, trial: 1h30m, study: 2 days, grace: 0.5s}
give_up_after: 2
env: {RATE: 1e-3}
)");
  EXPECT_EQ(study.program, path("bin/train"));
  EXPECT_EQ(study.resources, (Resources{2, 1, 3, 1U << 30U, 2'000'000'000, true, true, false}));
  EXPECT_EQ(std::get<LogUniform>(study.space.at("lr")).low, 1e-3);
  EXPECT_EQ(std::get<IntRange>(study.space.at("net.layers")).high, 8);
  EXPECT_THAT(std::get<Choice>(study.space.at("momentum")).values, ElementsAre(0.8, "no"));
  EXPECT_EQ(std::get<Value>(study.space.at("betas")), Value(Value::Map{{"first", 0.9}}));
  EXPECT_THAT(std::get<Pbt>(study.policy).factors, ElementsAre(0.5, 2));
  EXPECT_EQ(std::tuple(study.trials, study.seed, study.max_concurrent, study.stop.iterations,
                       study.checkpoint.every, study.checkpoint.keep, study.max_failures),
            std::tuple(4, 9, 3, 100, 3, 2, 5));
  EXPECT_EQ(std::tuple(study.timeout.iteration, study.timeout.trial, study.timeout.study,
                       study.timeout.grace),
            std::tuple(90s, 90min, 48h, 500ms));
  EXPECT_EQ(study.give_up_after, 2);
  EXPECT_EQ(study.env.at("RATE"), "1e-3");

  // What the store keeps reads back as the same study.
  const Value stored = detail::from_json(detail::to_json(detail::settings_of(study)));
  const Study again = detail::study_from(detail::Setting::of(stored, ""), "elsewhere/study.db");
  EXPECT_EQ(detail::settings_of(again), detail::settings_of(study));
  EXPECT_EQ(again.resources, study.resources);
  EXPECT_EQ(detail::keys_of(again.space), detail::keys_of(study.space));
}

TEST_F(StudyFile, TimesAreReadAsPeopleTypeThem) {
  for (const char* typed : {"5400", "5_400", "90m", "90 min", "1.5H", "1h 30m", "1:30:00", "5.4e3"})
    EXPECT_EQ(read(std::string("timeout:\n  trial: ") + typed).timeout.trial, 90min) << typed;
  for (const char* typed : {"1:30", "soon", "-5s", "1h30", "10 months", "inf"})
    EXPECT_THAT(refusal(std::string("timeout:\n  trial: ") + typed),
                HasSubstr("s.yaml:5: timeout.trial: expected a length of time"))
        << typed;
}

TEST_F(StudyFile, NumbersAreReadAsPeopleTypeThem) {
  EXPECT_EQ(constant("1e-3"), Value(0.001));
  EXPECT_EQ(constant("1E3"), Value(1000.0));
  EXPECT_EQ(constant("+.5"), Value(0.5));
  EXPECT_EQ(constant("1_000"), Value(1000));
  EXPECT_EQ(constant("'1e-3'"), Value("1e-3"));
  EXPECT_EQ(constant("True"), Value(true));
  EXPECT_EQ(constant("nan"), Value("nan"));
}

TEST_F(StudyFile, JsonAnchorsAndWindowsFilesWork) {
  EXPECT_EQ(
      read_study(
          write(
              "j.json",
              "\xEF\xBB\xBF{\r\n\t\"trainable\": \"t\", \"metric\": \"m\", \"mode\": \"MAX\"\r\n}"))
          .mode,
      Mode::max);
  const Study study =
      read("space:\n  a: {group: &both {x: 1, y: 2}}\n  b: {group: {<<: *both, y: 3}}  # y wins\n");
  EXPECT_EQ(std::get<Value>(study.space.at("b.x")), Value(1));
  EXPECT_EQ(std::get<Value>(study.space.at("b.y")), Value(3));
}

TEST_F(StudyFile, SetReplacesAddsAndReachesIntoGroups) {
  const Study study = read("space: {net: {group: {width: {int: [1, 9]}}}}\npolicy: fifo",
                           {"space.net.width=4", "stop.iterations=7", "policy.pbt.interval=2"});
  EXPECT_EQ(std::get<Value>(study.space.at("net.width")), Value(4));
  EXPECT_EQ(study.stop.iterations, 7);
  EXPECT_EQ(std::get<Pbt>(study.policy).interval, 2);
  EXPECT_THAT(error_of<InvalidInput>([&] { read("", {"trails=3"}); }),
              HasSubstr("command line: trails: unknown key; did you mean 'trials'?"));
}

TEST_F(StudyFile, AMistakeGivesFileLineAndFix) {
  EXPECT_THAT(refusal("resorces: {gpus: 1}"),
              HasSubstr("s.yaml:4: resorces: unknown key; did you mean 'resources'?"));
  EXPECT_THAT(refusal("trials: 1\ntrials: 2"), HasSubstr("s.yaml:5: 'trials' is given twice"));
  EXPECT_THAT(refusal("space:\n  a: 1\n  lr: {uniform: [2, 1]}"),
              HasSubstr("s.yaml:6: space.lr: the bounds are reversed; write [1, 2]"));
  EXPECT_THAT(refusal("space:\n  lr: {loguniform: [0, 1]}"),
              HasSubstr("s.yaml:5: space.lr: a log range cannot reach 0"));
  EXPECT_THAT(refusal("resources: {gpus:2}"), HasSubstr("put a space after the colon"));
  EXPECT_THAT(refusal("trials: 0"), HasSubstr("s.yaml:4: trials: must be from 1"));
  EXPECT_THAT(refusal("resources: {memory: 16}"), HasSubstr("a size with a unit"));
  EXPECT_THAT(refusal("space: [\n"), HasSubstr("s.yaml:"));
}

TEST_F(StudyFile, SizeNestingAndAliasesAreBounded) {
  EXPECT_THAT(refusal("# " + std::string(2 << 20, 'x')), HasSubstr("at most 1 MiB"));
  EXPECT_THAT(refusal("space: {x: " + std::string(5000, '[') + std::string(5000, ']') + "}"),
              HasSubstr("nested more than"));
  EXPECT_THAT(refusal("space: &loop {x: *loop}"), HasSubstr("an alias contains itself"));
  std::string bomb = "space:\n  a: &a [1, 1, 1, 1, 1, 1, 1, 1]\n";
  for (char name = 'b'; name <= 'p'; ++name) {
    const std::string earlier{'*', static_cast<char>(name - 1), ',', ' '};
    bomb.append({' ', ' ', name, ':', ' ', '&', name, ' ', '['})
        .append(earlier)
        .append(earlier)
        .append(earlier)
        .append("1]\n");
  }
  EXPECT_THAT(refusal(bomb), HasSubstr("aliases expanded"));
}

}  // namespace
}  // namespace corral::test
