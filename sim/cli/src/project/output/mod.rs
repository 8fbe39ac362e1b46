//! Everything that a command writes once the tests have run.

mod causes;
mod github;
mod hunt;
mod json;
mod junit;
mod page;
mod table;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::cargo::Project;
use super::error::{COULD_NOT_RUN, Error};
use super::options::Outputs;
use super::summary::Summary;

/// Among the pages: a hunt's closing text, with nothing left out.
const WHOLE_HUNT: &str = "hunt.txt";

pub(super) struct Publisher<'a> {
    outputs: &'a Outputs,
    workspace: &'a Path,
    pages: PathBuf,
}

impl<'a> Publisher<'a> {
    /// Tries the paths now, so that a bad one does not cost a long search.
    pub(super) fn new(outputs: &'a Outputs, project: &'a Project) -> Result<Self, Error> {
        let pages = (outputs.html.clone()).unwrap_or_else(|| project.own_folder.join("findings"));
        fs::create_dir_all(&pages).map_err(Error::at("create", &pages))?;
        if let Some(path) = &outputs.junit {
            // Emptied, so that an earlier result cannot pass for this one.
            let created = path.parent().map_or(Ok(()), fs::create_dir_all);
            (created.and_then(|()| fs::write(path, ""))).map_err(Error::at("write", path))?;
        }
        Ok(Self {
            outputs,
            workspace: &project.root,
            pages,
        })
    }

    /// Returns the exit status. One output that fails does not cost the others.
    pub(super) fn publish(&self, mut summary: Summary) -> Result<u8, Error> {
        let mut failures = Vec::new();
        let mut write = |path: &Path, text: io::Result<String>| {
            let written = text.and_then(|text| fs::write(path, text));
            failures.extend(written.map_err(Error::at("write", path)).err());
        };
        for row in &mut summary.rows {
            for finding in &row.search.findings {
                let path = self.pages.join(page::file_name(&row.search, finding));
                write(&path, Ok(page::render(&row.search, finding, row.verdict)));
                row.pages.push(path);
            }
        }
        let whole = self.pages.join(WHOLE_HUNT);
        if let Some(facts) = &summary.hunt {
            write(&whole, Ok(hunt::render_whole(&summary, facts)));
        }
        if let Some(path) = &self.outputs.junit {
            write(path, junit::render(&summary).map_err(io::Error::other));
        }
        if !failures.is_empty() && summary.status == 0 {
            summary.status = COULD_NOT_RUN;
        }
        summary.errors.extend(failures.iter().map(Error::to_string));

        let mut text = match &summary.hunt {
            Some(facts) => hunt::render(&summary, facts, &whole),
            None => table::render(&summary),
        };
        if self.outputs.github || std::env::var("GITHUB_ACTIONS").is_ok_and(|on| on == "true") {
            text = github::inert(&text);
            text += &github::render(&summary, self.workspace);
        }
        if self.outputs.json {
            let _ = io::stderr().write_all(text.as_bytes());
            text = format!("{}\n", json::render(&summary));
        }
        match io::stdout().write_all(text.as_bytes()) {
            Err(why) if why.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::at("write to", "standard output".as_ref())(why))
            }
            _ => Ok(summary.status),
        }
    }
}
