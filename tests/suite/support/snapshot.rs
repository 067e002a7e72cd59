//! Comparing a screen with the text that is kept for it, and drawing it as a picture.
//!
//! `UPDATE_SNAPSHOTS=1` rewrites the kept texts. `PICTURES=FOLDER` saves each compared screen there as SVG.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use regex::{Captures, Regex};
use unicode_width::UnicodeWidthStr;
use vt100::Color;

use super::{Terminal, until};

const CELL: (f64, f64) = (8.4, 18.0);

impl Terminal {
    /// Waits until the screen is the one in `tests/snapshots`.
    #[track_caller]
    pub fn assert_view(&self, name: &str) {
        let (rows, columns) = self.screen().size();
        let name = format!("{name}-{columns}x{rows}");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/snapshots/{name}.txt"));
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            self.settle();
            std::fs::write(&path, self.steady_text()).unwrap();
        }
        let kept = std::fs::read_to_string(&path).unwrap();
        until(&format!("the screen of {}:\n{kept}", path.display()), || self.steady_text() == kept);
        self.save_picture(&name);
    }

    pub fn save_picture(&self, name: &str) {
        if let Some(folder) = std::env::var_os("PICTURES") {
            self.settle();
            std::fs::write(Path::new(&folder).join(format!("{name}.svg")), picture(&self.screen())).unwrap();
        }
    }

    /// For making snapshots and pictures, and never for checking them.
    fn settle(&self) {
        std::thread::sleep(Duration::from_millis(900));
    }

    /// With whatever differs from run to run blanked out: times, spinners and ports.
    fn steady_text(&self) -> String {
        let unsteady = Regex::new(
            r"[◐◓◑◒] working( [0-9]+s)? .*|[◐◓◑◒]|<?[0-9.]+m?s [▸▾]|:[0-9]{5}|[0-9-]{10} [0-9:]{8} UTC, [0-9.]+ s",
        );
        let steady = unsteady
            .unwrap()
            .replace_all(&self.text(), |found: &Captures| match &found[0] {
                time if time.ends_with(['▸', '▾']) => format!("{:>1$}", &time[time.len() - 3..], time.width()),
                status if status.contains("working") => "working".into(),
                other => " ".repeat(other.width()),
            })
            .into_owned();
        steady.lines().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}

fn colour(colour: Color, default: &str) -> String {
    let anstyle::RgbColor(red, green, blue) = match colour {
        Color::Default => return default.into(),
        Color::Idx(index) => {
            anstyle_lossy::xterm_to_rgb(anstyle::Ansi256Color(index), anstyle_lossy::palette::WIN10_CONSOLE)
        }
        Color::Rgb(red, green, blue) => anstyle::RgbColor(red, green, blue),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Each word is pinned to its cells, so it lines up in whatever monospace font the viewer has.
fn picture(screen: &vt100::Screen) -> String {
    let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
    let (mut behind, mut text) = (String::new(), String::new());
    for row in 0..rows {
        let look = |column: u16| {
            let own = screen.cell(row, column).unwrap();
            let cell = if own.is_wide_continuation() { screen.cell(row, column - 1).unwrap() } else { own };
            let (fg, bg) = (colour(cell.fgcolor(), "#cccccc"), colour(cell.bgcolor(), "#0c0c0c"));
            let attributes = [
                (cell.bold(), " font-weight=\"bold\""),
                (cell.italic(), " font-style=\"italic\""),
                (cell.underline(), " text-decoration=\"underline\""),
                (cell.dim(), " opacity=\".6\""),
            ];
            let attributes: String =
                attributes.into_iter().filter_map(|(is, attribute)| is.then_some(attribute)).collect();
            let (fg, bg) = if cell.inverse() { (bg, fg) } else { (fg, bg) };
            (column, format!("fill=\"{fg}\"{attributes}"), bg, own.contents().to_owned())
        };
        let (cells, y) = (Vec::from_iter((0..columns).map(look)), f64::from(row) * CELL.1);
        let span = |run: &[(u16, String, String, String)]| (f64::from(run[0].0) * CELL.0, run.len() as f64 * CELL.0);
        for run in cells.chunk_by(|a, b| a.2 == b.2) {
            let (x, width) = span(run);
            write!(behind, r#"<path d="M{x:.1} {y}h{width:.1}v{}H{x:.1}z" fill="{}"/>"#, CELL.1, run[0].2).unwrap();
        }
        let is_plain = |symbol: &str| symbol.len() == 1 && symbol != " ";
        let is_rule = |symbol: &str| ["─", "┄"].contains(&symbol);
        for run in
            cells.chunk_by(|a, b| a.1 == b.1 && (is_plain(&a.3) && is_plain(&b.3) || is_rule(&a.3) && a.3 == b.3))
        {
            let ((x, width), pen, words) =
                (span(run), &run[0].1, String::from_iter(run.iter().map(|cell| cell.3.as_str())));
            let escaped = words.replace('&', "&amp;").replace('<', "&lt;");
            match run[0].3.as_str() {
                "" | " " => Ok(()),
                "─" | "┄" => write!(text, r#"<path d="M{x:.1} {}h{width:.1}v1H{x:.1}z" {pen}/>"#, y + 9.0),
                "│" => write!(text, r#"<path d="M{:.1} {y}h1v{}h-1z" {pen}/>"#, x + 3.7, CELL.1),
                symbol if is_plain(symbol) => {
                    write!(text, r#"<text x="{x:.1}" y="{}" textLength="{width:.1}" {pen}>{escaped}</text>"#, y + 14.0)
                }
                _ => write!(text, r#"<text x="{x:.1}" y="{}" {pen}>{escaped}</text>"#, y + 14.0),
            }
            .unwrap();
        }
        text.push('\n');
    }
    let (width, height) = (f64::from(columns) * CELL.0, f64::from(rows) * CELL.1);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width:.1} {height}\" font-size=\"14\" \
         font-family=\"'DejaVu Sans Mono', Menlo, Consolas, monospace\">\n<g shape-rendering=\"crispEdges\">{behind}</g>\n{text}</svg>\n"
    )
}
