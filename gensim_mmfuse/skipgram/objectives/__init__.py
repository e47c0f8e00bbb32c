"""The training objectives of skip-gram."""
