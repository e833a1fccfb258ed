#include "app/view/board.h"

#include "app/view/board_view.h"
#include "runtime/text.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

/// Four GPUs, and a plan whose first four trials were placed at time 0.
class Boards : public ::testing::Test {
 protected:
  Boards() {
    plan.on(event::Tick{}, 0s);
    for (int id = 0; id < 4; ++id) {
      plan.on(event::Suggested{Config()}, 0s);
      plan.on(event::OfAttempt{{id, 1}, event::Placed{{.gpus = {nodes[0].gpus[id]}}}}, 0s);
    }
  }

  void report_each_second(int trial, int seconds) {
    for (int i = 1; i <= seconds; ++i)
      plan.on(event::OfAttempt{{trial, 1}, event::Reported{{{"score", trial}}}}, Seconds(i));
  }

  Study study{.name = "\u6f22\u5b57 e\u0301\x1b[2J",
              .trainable = "any",
              .metric = "score",
              .trials = 4,
              .stop = {.iterations = 100}};
  Nodes nodes{simulated_node(4)};
  Plan plan{study, {}, nodes};
  BoardMaker boards{plan, nodes};
};

TEST_F(Boards, TimeLeftFollowsThePaceSoFar) {
  EXPECT_EQ(boards.make(0s).left, std::nullopt);
  for (int id = 0; id < 4; ++id) report_each_second(id, 25);
  const Board board = boards.make(25s);
  EXPECT_DOUBLE_EQ(board.done, 0.25);
  EXPECT_NEAR(board.left.value_or(0s).count(), 75, 0.01);
}

TEST_F(Boards, TrialsThatFailAtOnceAreNoProgress) {
  for (int id = 1; id < 4; ++id)
    plan.on(event::OfAttempt{{id, 1}, event::Exited{Failure{"a bug"}}}, 0s);
  report_each_second(0, 10);
  EXPECT_NEAR(boards.make(10s).left.value_or(0s).count(), 90, 0.01);
}

TEST_F(Boards, FitATerminalOfAnySize) {
  report_each_second(0, 3);
  Board board = boards.make(3s);
  board.events.assign(8, std::string(200, 'x'));
  for (std::size_t columns = 1; columns <= 100; ++columns) {
    for (const std::size_t rows : {1, 2, 5, 23}) {
      const std::vector<Line> lines = draw_board(board, {columns, rows});
      ASSERT_LE(lines.size(), rows);
      for (const Line& line : lines) {
        ASSERT_LE(width_of(line.text), columns);
        ASSERT_EQ(printable(line.text), line.text);
      }
    }
  }
}

TEST(Printable, KeepsLettersAndDropsWhatSteersATerminal) {
  EXPECT_EQ(printable("\u00e9\u6f22\U0001F600\n"), "\u00e9\u6f22\U0001F600\n");
  EXPECT_EQ(printable("a\x1b-\x7f-\xc2\x9b-\r"), "a - - - ");
  EXPECT_EQ(printable("\x9b-\xc0\x9b-\xe6\xbc"), "\ufffd-\ufffd\ufffd-\ufffd\ufffd");
}

}  // namespace
}  // namespace corral::test
