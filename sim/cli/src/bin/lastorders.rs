//! The `lastorders` command.

fn main() -> std::process::ExitCode {
    lastorders_cli::main(std::env::args_os())
}
