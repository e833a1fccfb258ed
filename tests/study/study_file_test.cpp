#include "study/spec/study_file.h"

#include "runtime/json.h"
#include "runtime/text.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

class StudyFile : public ScratchTest {
 protected:
  Study read(const std::string& rest, const std::vector<std::string>& overrides = {}) const {
    return read_study(write("s.yaml", "trainable: t\nmetric: loss\nmode: min\n" + rest), overrides);
  }

  Value constant(const std::string& typed) const {
    return std::get<Value>(read("space:\n  x: " + typed).space.at("x").domain);
  }
  std::string refusal(const std::string& rest) const {
    return error_of<InvalidInput>([&] { read(rest); });
  }
};

TEST_F(StudyFile, ReadsObjectivesConstraintsAndRepeatsAndStoresThem) {
  const Study given = read(
      "constraints: {val.ms: {max: 20}}\nrepeats: 3\njudge_by: {mean_of_last: 5}\n"
      "policy: {asha: {first_rung: Auto}}",
      {"metric=[accuracy, val.ms]", "mode=[MAX, min]"});
  const Study study = detail::with_overrides(given, {"trials=2"}, {});
  EXPECT_EQ(study.metric, "accuracy");
  EXPECT_EQ(study.mode, Mode::max);
  EXPECT_THAT(study.secondary_objectives, ElementsAre(SecondaryObjective{"val.ms", Mode::min}));
  EXPECT_EQ(study.constraints.at("val.ms").max, 20);
  EXPECT_EQ(study.repeats, 3);
  EXPECT_EQ(study.mean_of_last, 5);
  EXPECT_TRUE(std::get<Asha>(study.policy).auto_first_rung);
}

TEST_F(StudyFile, RefusesObjectivesThatMakeNoSense) {
  EXPECT_THAT(error_of<InvalidInput>([&] { read("", {"metric=[a, b]"}); }),
              HasSubstr("there are 2 metrics, so give min or max for each"));
  EXPECT_THAT(error_of<InvalidInput>([&] { read("", {"metric=[a, a]", "mode=[min, max]"}); }),
              HasSubstr("name each objective once"));
  EXPECT_THAT(refusal("constraints: {ms: 20}"),
              HasSubstr("s.yaml:4: constraints.ms: give its bounds"));
  EXPECT_THAT(refusal("constraints: {ms: {min: 2, max: 1}}"), HasSubstr("min is above its max"));
  EXPECT_THAT(refusal("constraints: {ms: {}}"), HasSubstr("a min, a max or both"));
  EXPECT_THAT(refusal("repeats: 0"), HasSubstr("repeats: must be 1 or more"));
  EXPECT_THAT(refusal("repeats: 2\ntrials: 600000"), HasSubstr("trials times repeats"));
  EXPECT_THAT(refusal("repeats: 2\npolicy: pbt"), HasSubstr("there is none to repeat"));
  EXPECT_THAT(refusal("judge_by: {mean_of_last: 0}"), HasSubstr("from 1 to 100"));
  EXPECT_THAT(refusal("search: mine.py:Mine"),
              HasSubstr("is Python, which this program cannot run"));
}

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
  EXPECT_EQ(std::get<LogUniform>(study.space.at("lr").domain).low, 1e-3);
  EXPECT_EQ(std::get<IntRange>(study.space.at("net.layers").domain).high, 8);
  EXPECT_THAT(std::get<Choice>(study.space.at("momentum").domain).values, ElementsAre(0.8, "no"));
  EXPECT_EQ(std::get<Value>(study.space.at("betas").domain), Value(Value::Map{{"first", 0.9}}));
  EXPECT_THAT(std::get<Choice>(std::get<Pbt>(study.policy).factors).values, ElementsAre(0.5, 2));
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

TEST_F(StudyFile, SpacesSearchersPoliciesAndStopRulesSurviveTheStore) {
  const std::string common = R"(unit: env_steps
judge_by: best
space:
  optimizer: {choice: [sgd, adam]}
  sgd: {group: {momentum: {uniform: [0, 0.9], step: 0.1}}, when: {optimizer: sgd}}
  width: {int: [16, 256], step: 16}
  batch: {logint: [1, 1024]}
  shape: {choice: [[1, 2], [3]]}
initial: [{optimizer: sgd, sgd.momentum: 0.9}]
stop: {env_steps: 1e6, time: 2h, target: 0.1, plateau: {patience: 5e4, min_delta: 1e-3}}
)";
  const Study study = read(
      common + "policy: {pbt: {mutate: {width: , batch: [8, 16]}, factors: {uniform: [0.5, 2]}}}");
  EXPECT_EQ(study.space.at("sgd.momentum").domain, Domain(Uniform{0, 0.9, 0.1}));
  EXPECT_EQ(study.space.at("sgd.momentum").when, (When{{"optimizer", {"sgd"}}}));
  EXPECT_EQ(study.space.at("batch").domain, Domain(IntRange{1, 1024, 1, true}));
  EXPECT_EQ(study.stop.steps, 1e6);
  EXPECT_EQ(std::get<Pbt>(study.policy).mutate.at("width"), std::nullopt);
  EXPECT_EQ(std::get<Pbt>(study.policy).mutate.at("batch"), Domain(Choice{{8, 16}}));
  for (const char* rest :
       {"search: {tpe: {startup: 3}}\npolicy: {asha: {first_rung: 2, reduction: 3, promote: yes}}",
        "search: Sobol\npolicy: {median: {interval: 2, burn_in: 4, min_trials: 9}}",
        "search: grid\ntrials: 2\npolicy: {pbt: {synchronous: true, burn_in: 3, mutate: "
        "[width]}}"}) {
    const Value stored = detail::settings_of(read(common + rest));
    EXPECT_NE(stored, detail::settings_of(read(common)));
    EXPECT_EQ(detail::settings_of(detail::study_from(detail::Setting::of(stored, ""), "s.db")),
              stored)
        << rest;
  }
  EXPECT_EQ(read("search: grid\nspace: {a: {int: [1, 3]}, b: {choice: [x, y]}}").trials, 6);
  EXPECT_EQ(std::get<Asha>(read("policy: {pbt: {interval: 2}}", {"policy.asha.reduction=2"}).policy)
                .reduction,
            2);
}

TEST_F(StudyFile, AMistakeInASpaceOrAnAlgorithmGivesLineAndFix) {
  const std::string space = "space:\n  opt: {choice: [sgd, adam]}\n  lr: {uniform: [0, 1]}\n";
  EXPECT_THAT(refusal(space + "  m: {const: 1, when: {opt: SGD}}"),
              HasSubstr("s.yaml:7: space.m: when: 'opt' is never [SGD]"));
  EXPECT_THAT(refusal(space + "  m: {choice: [1], when: {m: 1}}"), HasSubstr("depends on itself"));
  EXPECT_THAT(refusal(space + "search: grid"),
              HasSubstr("s.yaml:6: space.lr: a grid cannot walk a continuous range"));
  EXPECT_THAT(refusal(space + "initial: [{lrr: 1}]"),
              HasSubstr("s.yaml:7: initial: the space has no parameter 'lrr'; did you mean 'lr'?"));
  EXPECT_THAT(refusal(space + "policy: ahsa"), HasSubstr("s.yaml:7: policy: 'ahsa' is unknown"));
  EXPECT_THAT(refusal(space + "policy: {pbt: {mutate: [lrr]}}"),
              HasSubstr("mutate: the space has no parameter 'lrr'"));
  EXPECT_THAT(refusal(space + "policy: {pbt: {replaced_fraction: 0.8}}"),
              HasSubstr("from 0 to 0.75"));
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

TEST_F(StudyFile, AValueKeepsItsTypeAndItsKeys) {
  EXPECT_EQ(constant("9223372036854775807"), Value(INT64_MAX));
  EXPECT_EQ(constant("-9223372036854775808"), Value(INT64_MIN));
  EXPECT_EQ(constant("'18446744073709551615'"), Value("18446744073709551615"));
  EXPECT_EQ(constant("1e19"), Value(1e19));
  EXPECT_EQ(constant("!!float 1"), Value(1.0));
  EXPECT_EQ(constant("{const: {'0': 1.0, a.b: true, '<<': null}}"),
            Value(Value::Map{{"0", 1.0}, {"a.b", true}, {"<<", Value()}}));
}

TEST_F(StudyFile, AValueThatAConfigWouldChangeIsRefusedByName) {
  const std::map<std::string, std::string> problems{
      {"9223372036854775808", "space.x: 9223372036854775808 does not fit a signed 64-bit integer"},
      {"{choice: [1, [-9_223_372_036_854_775_809]]}", "space.x.choice: -9_223"},
      {"1e999", "space.x: 1e999 does not fit a 64-bit float"},
      {"-.inf", "space.x: -.inf is not finite"},
      {".NaN", "space.x: .NaN is not finite"},
      {"{const: {0: 0.5}}", "space.x.const: the key 0 is not text"},
      {"{const: {a: {true: 1}}}", "space.x.const.a: the key true is not text"},
      {"caf\xE9", "space.x: this text is not UTF-8"}};
  for (const auto& [typed, problem] : problems)
    EXPECT_THAT(refusal("space:\n  x: " + typed), HasSubstr("s.yaml:5: " + problem));
  EXPECT_THAT(refusal("space: {x: 1}\ninitial: [{x: 18446744073709551615}]"),
              HasSubstr("s.yaml:5: initial.x: 18446744073709551615 does not fit"));
  // A bound is a float however it is written.
  EXPECT_EQ(read("space: {x: {uniform: [0, 100000000000000000000]}}").space.at("x").domain,
            Domain(Uniform{0, 1e20}));
}

TEST_F(StudyFile, AGridTellsAnIntegerFromTheEqualFloat) {
  EXPECT_EQ(read("search: grid\nspace: {x: {choice: [1, 1.0, true, '1']}}").trials, 4);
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
  EXPECT_EQ(std::get<Value>(study.space.at("b.x").domain), Value(1));
  EXPECT_EQ(std::get<Value>(study.space.at("b.y").domain), Value(3));
}

TEST_F(StudyFile, Utf16IsDecoded) {
  std::string utf16 = "\xFF\xFE";
  for (const char latin1 : std::string("trainable: t\r\nmetric: caf\xE9\r\nmode: min\r\n"))
    utf16 += {latin1, '\0'};
  EXPECT_EQ(read_study(write("s.yaml", utf16)).metric, "caf\u00e9");
}

TEST_F(StudyFile, ALookalikeCharacterIsKeptInQuotesAndRefusedByNameOutsideThem) {
  EXPECT_EQ(constant("'a, \u00a0b'"), Value("a, \u00a0b"));
  EXPECT_EQ(constant("'\u22121'"), Value("\u22121"));
  for (const char* rest :
       {"space:\n\u00a0\u00a0x: 1", "space:\n  x: \u00a01", "space:\n  x:\u00a01\n  y: 2"})
    EXPECT_THAT(refusal(rest), HasSubstr("no-break space (U+00A0)")) << rest;
  EXPECT_THAT(refusal("space:\n  x: \u22120.5"),
              HasSubstr("s.yaml:5: this number starts with a minus sign (U+2212)"));
  EXPECT_THAT(error_of<InvalidInput>([&] { read_study(write("s.yaml", "# mine\rmode: min\r")); }),
              HasSubstr("carriage return (U+000D)"));
}

TEST_F(StudyFile, SetReplacesAddsAndReachesIntoGroups) {
  const Study study = read("space: {net: {group: {width: {int: [1, 9]}}}}\npolicy: fifo",
                           {"space.net.width=4", "stop.iterations=7", "policy.pbt.interval=2"});
  EXPECT_EQ(std::get<Value>(study.space.at("net.width").domain), Value(4));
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
  EXPECT_THAT(
      error_of<InvalidInput>([&] { read_study(write("j.json", "{\"metric\": \"m\"\n},\n")); }),
      HasSubstr("j.json:2: a stray comma"));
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
