//! The results, as Markdown tables.

use std::fmt;

#[derive(Default)]
pub struct Report {
    results: Vec<Vec<String>>,
    details: Vec<String>,
}

impl Report {
    pub fn result(&mut self, measure: &str, result: String) {
        self.results.push(vec![measure.to_owned(), result]);
    }

    pub fn detail(&mut self, header: &[impl AsRef<str>], rows: &[Vec<String>]) {
        self.details.push(table(header, rows));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.results.is_empty() {
            let header = ["Measure", "Result"];
            writeln!(f, "{}", table(&header, &self.results))?;
        }
        self.details
            .iter()
            .try_for_each(|table| writeln!(f, "{table}"))
    }
}

fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let header: Vec<_> = header.iter().map(AsRef::as_ref).collect();
    let mut text = format!(
        "| {} |\n|{}\n",
        header.join(" | "),
        "---|".repeat(header.len())
    );
    for row in rows {
        text += &format!("| {} |\n", row.join(" | "));
    }
    text
}

/// Two significant digits below 100 and three above, with commas.
pub fn figure(value: f64) -> String {
    if value < 10.0 {
        return format!("{value:.*}", if value < 1.0 { 2 } else { 1 });
    }
    let unit = 10f64.powf((value.log10().floor() - 2.0).max(0.0));
    let mut digits = format!("{:.0}", (value / unit).round() * unit);
    for comma in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(comma, ',');
    }
    digits
}
