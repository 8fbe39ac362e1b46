//! Why the checks could not run.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[cfg(not(target_os = "linux"))]
    #[error(
        "`check` needs Linux to keep track of a server's processes: run it in a container, a virtual machine or WSL"
    )]
    NotLinux,
    #[error("cannot start {program}: {cause}")]
    CannotStart { program: String, cause: String },
    #[error(
        "port {0} is already in use: stop what listens there, or choose another port in both --url and the command"
    )]
    PortInUse(u16),
    #[error("the server floods its {stream}: {limit}")]
    Flood { stream: &'static str, limit: String },
    #[error("the server {ending} before it {awaited}{output}")]
    Exited {
        ending: String,
        awaited: String,
        output: String,
    },
    #[error("the server never {awaited} within {waited}: {hint}{output}")]
    Silent {
        awaited: String,
        waited: String,
        hint: &'static str,
        output: String,
    },
    #[error("the server would not open a connection: {0}")]
    Refused(String),
    #[error("the server is running, but closed a stream without answering: {0}")]
    Dropped(String),
    #[error("unknown tool {name:?}: {known}")]
    UnknownTool { name: String, known: String },
    #[error("cannot call the tool {name:?}: {cause}")]
    BadCall { name: String, cause: String },
    #[error("cannot watch --cleanup-file {path:?}: {cause}")]
    CleanupFile {
        path: std::path::PathBuf,
        cause: &'static str,
    },
    #[error("interrupted, and every process of the server has been ended")]
    Interrupted { signal: i32 },
    #[error("cannot control the server's processes: {0}")]
    Control(#[from] io::Error),
}

impl Error {
    /// The message without the server's own output.
    pub(crate) fn summary(&self) -> String {
        self.to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned()
    }
}
