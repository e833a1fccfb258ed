#include "study/spec/study_file.h"

#include "runtime/files.h"
#include "study/spec/space_settings.h"
#include "study/spec/study_keys.h"
#include "study/spec/validation.h"

namespace corral {

std::pair<Resources, std::optional<int>> detail::read_request(
    const std::vector<std::string>& overrides) {
  Setting root = Setting::parse("{}", "");
  for (const std::string& assignment : overrides) root.override_with(assignment);
  root.entries({"resources", "trials"});
  Study study;
  const Algorithms none;
  for (const Key& key : study_keys(study, "", none)) {
    if (const Setting* given = root.find(key.name)) key.read(*given);
  }
  if (!study.gpus_parameter.empty())
    root.nearest("resources.gpus").fail("there is no study to take a parameter from");
  return {study.resources,
          root.find("trials") == nullptr ? std::nullopt : std::optional(study.trials)};
}

Study detail::study_from(Setting root, const std::filesystem::path& file,
                         const std::vector<std::string>& overrides, const Algorithms& registered) {
  if (!root.is_map())
    root.fail("this is no study; one has keys such as trainable, metric, mode and space");
  for (const std::string& assignment : overrides) root.override_with(assignment);
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  Study study{.name = file.stem(), .directory = std::filesystem::weakly_canonical(folder)};
  read_keys(root, study_keys(study, folder, registered));
  const bool has_placeholders = !study.command.empty() || !study.env.empty();
  if (const Setting* space = root.find("space"); space != nullptr && has_placeholders) {
    for (std::string& name : typed_as_integers(*space, study.space)) {
      if (std::ranges::count(study.as_integers, name) == 0)
        study.as_integers.push_back(std::move(name));
    }
  }
  try {
    validate(study);
    if (root.find("trials") == nullptr && std::holds_alternative<GridSearch>(study.search))
      study.trials = trials_for_grid(study);
  } catch (const InvalidKey& error) {
    throw InvalidInput(root.nearest(error.key()).location() + ": " + error.what());
  }

  return study;
}

Value detail::settings_of(const Study& study) {
  Study copy = study;  // Keys bind to fields that they could change.
  return write_keys(study_keys(copy, "", {}));
}

Study detail::with_overrides(const Study& study, const std::vector<std::string>& overrides,
                             const Algorithms& registered) {
  if (overrides.empty()) return study;
  return study_from(Setting::of(settings_of(study), "the study"), "study.yaml", overrides,
                    registered);
}

Study read_study(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                 const Algorithms& registered) {
  using namespace detail;
  const std::string text = read_input_file(file, "study file", kMaxStudyFileBytes);
  return study_from(Setting::parse(text, file.string()), file, overrides, registered);
}

}  // namespace corral
