"""Finding the bands of sizes that hide a linear mixed model's small groups. `disclosure.group_sizes` has the rule."""
