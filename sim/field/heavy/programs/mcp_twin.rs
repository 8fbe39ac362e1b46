//! The example server with one fault, which its first argument names.

#[allow(dead_code, reason = "its `main` only passes on the arguments")]
#[path = "../../../../core/mcp/examples/server/main.rs"]
mod example;

use std::error::Error;
use std::process::{Command, Stdio};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let (fault, signal) = (arguments.next(), lastorders_mcp::stop_signal()?);
    if fault.as_deref() == Some("orphans-a-child") {
        let mut child = Command::new("sleep");
        child.arg("1000").stdout(Stdio::null()).spawn()?;
    }
    example::run(arguments).await?;
    if fault.as_deref() == Some("ignores-eof") {
        signal.await;
    }
    Ok(())
}
