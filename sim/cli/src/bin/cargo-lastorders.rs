//! The same command, as `cargo lastorders`.

fn main() -> std::process::ExitCode {
    let mut args: Vec<_> = std::env::args_os().collect();
    // Cargo passes the subcommand's own name first; a direct call does not.
    if args.get(1).is_some_and(|arg| arg == "lastorders") {
        args.remove(1);
    }
    lastorders_cli::main(args)
}
