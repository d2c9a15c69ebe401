//! Streams tables and JSON to stdout.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::marker::PhantomData;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::format::{escape_value, format_json};

/// A table is buffered and aligned in pages of this many rows, which bounds its memory use.
const PAGE_ROW_COUNT: usize = 1000;

/// Whether long values are truncated or printed in full.
#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    Brief,
    Full,
}

/// An item that can be printed as a table row or as a JSON object.
pub trait Row {
    const HEADINGS: &[&str];
    /// Whether Redis returns the rows in a meaningful order. If not, each page is sorted.
    const IS_ORDERED: bool = false;

    /// Returns one unescaped cell per heading.
    fn to_cells(&self, verbosity: Verbosity) -> Vec<Vec<u8>>;
    fn to_json(&self) -> Value;
}

/// Prints the result of one subcommand, as text or as JSON.
pub struct Printer {
    is_json: bool,
    stdout: BufWriter<StdoutLock<'static>>,
}

impl Printer {
    pub fn new(is_json: bool) -> Self {
        let stdout = BufWriter::new(io::stdout().lock());
        Self { is_json, stdout }
    }

    pub fn print_text_or_json(mut self, text: &str, json: &Value) -> io::Result<()> {
        match self.is_json {
            true => writeln!(self.stdout, "{}", format_json(json))?,
            false => writeln!(self.stdout, "{text}")?,
        }
        self.stdout.flush()
    }

    /// Prints `row` without truncation. The text format has one line per heading.
    pub fn print_details<R: Row>(self, row: &R) -> io::Result<()> {
        let heading_widths = R::HEADINGS.iter().map(|heading| heading.len());
        let max_width = heading_widths.max().unwrap_or(0);
        let fields = R::HEADINGS.iter().zip(row.to_cells(Verbosity::Full));
        let lines: Vec<_> = fields
            .map(|(heading, cell)| format!("{heading:max_width$}  {}", format_cell(cell)))
            .collect();
        self.print_text_or_json(&lines.join("\n"), &row.to_json())
    }

    pub fn into_list<R: Row>(self) -> ListPrinter<R> {
        ListPrinter {
            printer: self,
            page: Vec::new(),
            column_widths: vec![0; R::HEADINGS.len()],
            has_started: false,
            row_type: PhantomData,
        }
    }
}

/// Prints rows incrementally, as a table or as a JSON array.
pub struct ListPrinter<R> {
    printer: Printer,
    /// The formatted table rows that have not been written yet.
    page: Vec<Vec<String>>,
    /// The maximum display width of each column over all pages so far.
    column_widths: Vec<usize>,
    /// Whether the table headings or the array's opening bracket have been written.
    has_started: bool,
    row_type: PhantomData<R>,
}

impl<R: Row> ListPrinter<R> {
    pub fn add_row(&mut self, row: &R) -> io::Result<()> {
        if self.printer.is_json {
            let delimiter = if self.has_started { ',' } else { '[' };
            self.has_started = true;
            let json = format_json(&row.to_json());
            return write!(self.printer.stdout, "{delimiter}\n{json}");
        }
        let cells = row.to_cells(Verbosity::Brief).into_iter();
        self.page.push(cells.map(format_cell).collect());
        match self.page.len() {
            PAGE_ROW_COUNT => self.write_page(),
            _ => Ok(()),
        }
    }

    pub fn finish_list(mut self) -> io::Result<()> {
        match (self.printer.is_json, self.has_started) {
            (true, true) => writeln!(self.printer.stdout, "\n]")?,
            (true, false) => writeln!(self.printer.stdout, "[]")?,
            (false, _) => self.write_page()?,
        }
        self.printer.stdout.flush()
    }

    fn write_page(&mut self) -> io::Result<()> {
        if !R::IS_ORDERED {
            self.page.sort();
        }
        if !std::mem::replace(&mut self.has_started, true) {
            let headings = R::HEADINGS.iter().map(|&heading| heading.into());
            self.page.insert(0, headings.collect());
        }
        for row in &self.page {
            for (width, cell) in self.column_widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in self.page.drain(..) {
            let pad_cell = |(cell, width): (&String, &usize)| {
                format!("{cell}{}", " ".repeat(width + 2 - cell.width()))
            };
            let line: String = row.iter().zip(&self.column_widths).map(pad_cell).collect();
            writeln!(self.printer.stdout, "{}", line.trim_end())?;
        }
        self.printer.stdout.flush()
    }
}

fn format_cell(cell: Vec<u8>) -> String {
    match cell.is_empty() {
        true => "-".into(),
        false => escape_value(cell),
    }
}
