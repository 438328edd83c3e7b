"""Long checks of generated code, each a command with a short share in the tests."""
