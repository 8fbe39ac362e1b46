//! The user's runner and rustc wrapper. A hunt gives cargo its own, and then calls theirs.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path};

use toml::{Table, Value};

use super::cargo::Project;
use super::cargo_args::CargoArgs;
use super::error::Error;

pub(super) struct CargoConfig {
    /// A program and its arguments, or nothing.
    pub(super) runner: Vec<OsString>,
    pub(super) rustc_wrapper: Option<OsString>,
}

impl CargoConfig {
    pub(super) fn read(project: &Project, args: &CargoArgs) -> Result<Self, Error> {
        let unreadable = |why| Error::CannotRun(format!("cannot read cargo's config: {why}"));
        let target = &project.compiler.target;
        let files = cargo_config2::Config::load().map_err(unreadable)?;
        let runner = files.runner(target).map_err(unreadable)?;
        let words = |runner: cargo_config2::PathAndArgs| [vec![runner.path.into()], runner.args];
        let mut config = Self {
            runner: runner.map(words).unwrap_or_default().concat(),
            rustc_wrapper: files.build.rustc_wrapper.map(Into::into),
        };
        for option in args.only("--config").skip(1).step_by(2) {
            config.override_with(&option.to_string_lossy(), target)?;
        }
        Ok(config)
    }

    /// `option` is the value of a `--config`: a file, or a line of TOML. Cargo has checked it.
    fn override_with(&mut self, option: &str, target: &str) -> Result<(), Error> {
        let (text, base) = match fs::read_to_string(option) {
            Ok(text) => (text, Path::new(option).with_file_name("..")),
            Err(_) => (option.to_owned(), ".".into()),
        };
        let table = text.parse::<Table>().unwrap_or_default();
        let program = |name: &str| match name.contains('/') {
            true => path::absolute(base.join(name)).map_or(name.into(), OsString::from),
            false => name.into(),
        };
        let wrapper = (table.get("build")).and_then(|build| build.get("rustc-wrapper")?.as_str());
        if let Some(wrapper) = wrapper {
            self.rustc_wrapper = (!wrapper.is_empty()).then(|| program(wrapper));
        }
        let targets = table.get("target").and_then(Value::as_table);
        for (name, settings) in targets.into_iter().flatten() {
            let words = match settings.get("runner") {
                Some(Value::String(line)) => Vec::from_iter(line.split_whitespace()),
                Some(Value::Array(words)) => words.iter().filter_map(Value::as_str).collect(),
                _ => continue,
            };
            if name.starts_with("cfg(") {
                return Err(Error::CannotRun(format!(
                    "hunt cannot tell whether the runner that --config gives for {name} applies; \
                     give it for target.{target}, or in .cargo/config.toml"
                )));
            }
            if let Some((first, rest)) = words.split_first().filter(|_| name == target) {
                self.runner = vec![program(first)];
                self.runner.extend(rest.iter().map(Into::into));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_on_the_command_line_wins_for_its_own_target() {
        let mut config = CargoConfig {
            runner: vec!["old".into()],
            rustc_wrapper: Some("cache".into()),
        };
        let mut give = |line| config.override_with(line, "here");
        give("target.here.runner = 'env A=1'").unwrap();
        give("target.there.runner = ['qemu']").unwrap();
        give("build.rustc-wrapper = ''").unwrap();
        assert!(give("target.'cfg(unix)'.runner = 'a'").is_err());
        assert_eq!(config.runner, ["env", "A=1"]);
        assert_eq!(config.rustc_wrapper, None);
    }
}
