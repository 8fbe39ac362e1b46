//! Starts a test under gdb or lldb, and has that stop where the lab calls `lastorders_choice`.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::error::Error;

/// The lab makes the kernel raise these, and handles them itself. A real crash is reported.
const OWN_SIGNALS: &str = "SIGSYS SIGSEGV";
const BREAKPOINT: &str = "lastorders_choice";
const WORKSPACE: &str = "LASTORDERS_DEBUGGED_WORKSPACE";

/// Goes up from the lab's frames to the project's. A gdb without Python only says so.
const FIND_OWN_FRAME: &str = r#"python import os; exec("""
frame = gdb.selected_thread() and gdb.newest_frame()
while frame:
    file = frame.find_sal().symtab
    if file and file.fullname().startswith(os.environ['LASTORDERS_DEBUGGED_WORKSPACE'] + '/'):
        frame.select()
        gdb.execute('frame')
        break
    frame = frame.older()
""")"#;

#[derive(Clone, Debug)]
pub(super) struct Debugger {
    program: PathBuf,
    is_gdb: bool,
}

impl Debugger {
    /// A path will do, and so will a name such as `gdb-multiarch` or `lldb-19`.
    pub(super) fn named(text: &str) -> Result<Self, &'static str> {
        let program = PathBuf::from(text.trim());
        let name = program
            .file_name()
            .and_then(OsStr::to_str)
            .unwrap_or_default();
        let has = |word| name.split(['-', '.']).any(|part| part == word) && !name.contains(' ');
        match (has("gdb"), has("lldb")) {
            (false, false) => Err("expected gdb, lldb, rust-gdb or rust-lldb, or the path of one"),
            (is_gdb, _) => Ok(Self { program, is_gdb }),
        }
    }

    /// Finds out before a long build whether it is there.
    pub(super) fn check(&self) -> Result<(), Error> {
        let mut command = Command::new(&self.program);
        let output = command.arg("--version").stdin(Stdio::null()).output();
        match output.map_err(Error::at("run the debugger", &self.program))? {
            output if output.status.success() => Ok(()),
            output => Err(Error::CannotRun(format!(
                "cannot run the debugger {}: {}",
                self.program.display(),
                String::from_utf8_lossy(&output.stderr).trim()
            ))),
        }
    }

    /// `test` would run `program`, maybe by way of a runner, which a debugger cannot follow.
    pub(super) fn run(
        &self,
        test: &Command,
        program: &Path,
        workspace: &Path,
    ) -> Result<(), Error> {
        let mut command = self.command(test, program)?;
        command.env(WORKSPACE, workspace);
        let advice = "the run stops just before the choice that matters. Set your breakpoints, and `continue`";
        let _ = writeln!(io::stderr(), "lastorders: {advice}");
        match command
            .status()
            .map_err(Error::at("run the debugger", &self.program))?
        {
            status if status.code().is_some() => Ok(()),
            status => Err(Error::CannotRun(format!("the debugger ended by {status}"))),
        }
    }

    fn command(&self, test: &Command, program: &Path) -> Result<Command, Error> {
        // It starts in the test's folder, from which a relative path would lead elsewhere.
        let mut command = match self.program.components().count() {
            1 => Command::new(&self.program),
            _ => Command::new(
                std::path::absolute(&self.program).map_err(Error::at("find", &self.program))?,
            ),
        };
        command
            .env_clear()
            .current_dir(test.get_current_dir().unwrap_or(".".as_ref()));
        let mut script = Vec::new();
        for (name, value) in test
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)))
        {
            // The library is for the test, and must not be loaded into the debugger.
            match (name == "LD_PRELOAD", value.to_string_lossy()) {
                (true, value) if self.is_gdb => {
                    script.push(format!("set environment LD_PRELOAD={value}"))
                }
                (true, value) => script.push(format!(
                    "settings append target.env-vars {:?}",
                    format!("LD_PRELOAD={value}")
                )),
                (false, _) => drop(command.env(name, value)),
            }
        }
        script.extend(self.script());
        let (option, end) = if self.is_gdb {
            ("-ex", "--args")
        } else {
            ("-o", "--")
        };
        command.args(self.is_gdb.then_some("-q"));
        for line in script {
            command.arg(option).arg(line);
        }
        let words = [test.get_program()].into_iter().chain(test.get_args());
        command
            .arg(end)
            .args(words.skip_while(|word| *word != program));
        Ok(command)
    }

    fn script(&self) -> Vec<String> {
        match self.is_gdb {
            true => vec![
                format!("handle {OWN_SIGNALS} nostop noprint pass"),
                "set print thread-events off".into(),
                "set breakpoint pending on".into(),
                format!("break {BREAKPOINT}"),
                "run".into(),
                FIND_OWN_FRAME.into(),
            ],
            false => vec![
                format!("breakpoint set --name {BREAKPOINT}"),
                "process launch --stop-at-entry".into(),
                format!("process handle --stop false --notify false --pass true {OWN_SIGNALS}"),
                "continue".into(),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_test_gets_the_library_and_no_runner_comes_between() {
        let mut test = Command::new("runner");
        test.args(["--flag", "/t/my test", "a b"])
            .env("LD_PRELOAD", "/proc/1/fd/3")
            .env("OWN", "1");
        for (name, end) in [("rust-gdb", "--args"), ("/usr/bin/lldb-19", "--")] {
            let command = Debugger::named(name)
                .unwrap()
                .command(&test, "/t/my test".as_ref())
                .unwrap();
            let words = Vec::from_iter(command.get_args().filter_map(OsStr::to_str));
            assert!(words.ends_with(&[end, "/t/my test", "a b"]), "{words:?}");
            assert!(
                words
                    .iter()
                    .any(|word| word.contains("LD_PRELOAD=/proc/1/fd/3"))
            );
            assert_eq!(
                Vec::from_iter(command.get_envs().map(|(name, _)| name)),
                ["OWN"]
            );
        }
        assert!(
            ["", "windbg", "gdb -ex run", "gdbx"]
                .iter()
                .all(|name| Debugger::named(name).is_err())
        );
    }
}
