//! `[workspace.metadata.lastorders]`: the options that a project wants in every hunt.

use lastorders_format::Millis;
use lastorders_format::text::clipped;
use serde_json::Value;

use crate::project::cargo::Project;
use crate::project::error::Error;
use crate::project::options::HuntOptions;
use crate::project::values::{self, PROFILES};

const NAME: &str = "lastorders";
const TABLE: &str = "[workspace.metadata.lastorders]";
const KEYS: &str = "allow-service, alone, any-order, baseline, leaks, max-stall, profile, runs, \
    strict, time and uninstrumented";
pub(super) const MAX_STALL: &str = "LASTORDERS_MAX_STALL";
pub(super) const ALLOW_SERVICE: &str = "LASTORDERS_ALLOW_SERVICE";

type Parser<T> = fn(&str) -> Result<T, &'static str>;

/// An option wins over a variable, and that over the manifest.
pub(super) fn resolve(given: &HuntOptions, project: &Project) -> Result<HuntOptions, Error> {
    let mut options = given.clone();
    if options.max_stall.is_none() {
        options.max_stall = variable(MAX_STALL, values::stall)?;
    }
    options.allow_service.extend(services(project)?);
    options.allow_service.sort();
    options.allow_service.dedup();
    // Together they are one budget: the night's `--time` must not end at the manifest's runs.
    let has_budget = given.search.runs.is_some() || given.search.time.is_some();
    for (key, value) in table(project)? {
        let mut take = || {
            match &*key {
                "max-stall" => fill(&mut options.max_stall, parsed(value, values::stall)?),
                "profile" => fill(&mut options.profile, parsed(value, profile)?),
                "baseline" => fill(&mut options.baseline, project.root.join(path(value)?)),
                "runs" if has_budget => drop(parsed(value, values::runs)?),
                "time" if has_budget => drop(parsed(value, values::time)?),
                "runs" => options.search.runs = Some(parsed(value, values::runs)?),
                "time" => options.search.time = Some(parsed(value, values::time)?),
                "alone" => options.alone |= switch(value)?,
                "any-order" => options.any_order |= switch(value)?,
                "leaks" => options.leaks |= switch(value)?,
                "strict" => options.search.strict |= switch(value)?,
                "uninstrumented" => options.uninstrumented |= switch(value)?,
                "allow-service" => {}
                _ => return Err(format!("there is no such setting; there are {KEYS}")),
            }
            Ok(())
        };
        take().map_err(|why| refusal(project, &key, value, &why))?;
    }
    Ok(options)
}

/// What the variable or else the manifest says. A verification keeps to it, as the hunt does.
pub(super) fn max_stall(project: &Project) -> Result<Option<Millis>, Error> {
    let entry = table(project)?
        .into_iter()
        .find(|(key, _)| key == "max-stall");
    let read = |(key, value): (String, &Value)| {
        parsed(value, values::stall).map_err(|why| refusal(project, &key, value, why))
    };
    Ok(variable(MAX_STALL, values::stall)?.or(entry.map(read).transpose()?))
}

/// Those that the variable and the manifest allow. A replay needs them too.
pub(super) fn services(project: &Project) -> Result<Vec<String>, Error> {
    let list = |text: &str| text.split(',').map(values::service).collect();
    let mut services: Vec<_> = variable(ALLOW_SERVICE, list)?.unwrap_or_default();
    for (key, value) in table(project)? {
        if key == "allow-service" {
            let items = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice);
            for item in items {
                let service = parsed(item, values::service);
                services.push(service.map_err(|why| refusal(project, &key, item, why))?);
            }
        }
    }
    Ok(services)
}

fn table(project: &Project) -> Result<Vec<(String, &Value)>, Error> {
    let mut packages = project.packages.iter();
    if let Some(package) = packages.find(|package| package.metadata.get(NAME).is_some()) {
        return Err(Error::CannotRun(format!(
            "{} has [package.metadata.{NAME}]; move it to {TABLE} in the workspace's Cargo.toml",
            package.manifest_path
        )));
    }
    match project.metadata.get(NAME) {
        None => Ok(Vec::new()),
        Some(Value::Object(table)) => {
            let entries = table.iter();
            Ok(entries
                .map(|(key, value)| (key.replace('_', "-"), value))
                .collect())
        }
        Some(_) => Err(Error::CannotRun(format!("{TABLE} must be a table"))),
    }
}

fn refusal(project: &Project, key: &str, value: &Value, why: &str) -> Error {
    let manifest = project.root.join("Cargo.toml");
    let setting = clipped(&format!("{key} = {value}"), 80);
    Error::CannotRun(format!(
        "{}: `{setting}` under {TABLE}: {why}",
        manifest.display()
    ))
}

/// An empty one counts as unset, which is how CI systems pass a missing input.
fn variable<T>(name: &str, parse: Parser<T>) -> Result<Option<T>, Error> {
    let value = std::env::var_os(name).unwrap_or_default();
    let text = value.to_string_lossy();
    let value = (!text.trim().is_empty()).then(|| parse(&text)).transpose();
    value.map_err(|why| Error::CannotRun(format!("{name}={}: {why}", clipped(&text, 80))))
}

fn fill<T>(option: &mut Option<T>, value: T) {
    option.get_or_insert(value);
}

fn parsed<T>(value: &Value, parse: Parser<T>) -> Result<T, &'static str> {
    match value {
        Value::String(text) => parse(text),
        other => parse(&other.to_string()),
    }
}

fn switch(value: &Value) -> Result<bool, &'static str> {
    value
        .as_bool()
        .ok_or("expected true or false, with no quotes")
}

fn path(value: &Value) -> Result<&str, &'static str> {
    let path = value.as_str().filter(|path| !path.is_empty());
    path.ok_or("expected the path of a file, from the workspace root")
}

fn profile(text: &str) -> Result<String, &'static str> {
    let name = Some(text.to_lowercase()).filter(|name| PROFILES.contains(&&**name));
    name.ok_or("expected calm, jitter or ci")
}
