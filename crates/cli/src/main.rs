//! The `tolka` command.

fn main() -> std::process::ExitCode {
    tolka_cli::run(std::env::args_os()).into()
}
