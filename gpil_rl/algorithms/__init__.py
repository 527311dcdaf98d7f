"""The policy, and the learners that improve it."""
