"""The four ways to use tolka: the command, Rust, Python and the server."""
