//! The timing table as a bar chart, in SVG.

use crate::contenders::Name;
use crate::report::Table;

/// Colours that stay distinct under the common kinds of colour blindness.
const SERIES: [(Name, &str, &str); 6] = [
    (Name::Stock, "stock provider", "#999999"),
    (Name::Classic, "classic verbs", "#0072b2"),
    (Name::Extended, "extended verbs", "#56b4e9"),
    (Name::Safe, "safe Rust", "#e69f00"),
    (Name::Native, "native Rust", "#d55e00"),
    (Name::Floor, "floor", "#000000"),
];
const WIDTH: usize = 800;
const LEFT: usize = 210;
const TOP: usize = 60;
const BAR: usize = 5;
const ROW: usize = BAR * SERIES.len() + 10;
const TICK_NANOSECONDS: usize = 10;

pub fn draw(rows: &[String], times: &Table) -> String {
    let longest = times.values().flatten().copied().fold(0.0, f64::max);
    let ticks = (longest / TICK_NANOSECONDS as f64).ceil() as usize;
    let scale = (WIDTH - LEFT - 30) as f64 / (ticks * TICK_NANOSECONDS) as f64;
    let height = TOP + ROW * rows.len();
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        "<title>Host CPU time for each request; shorter is better</title>".into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for tick in (0..=ticks).map(|tick| tick * TICK_NANOSECONDS) {
        let x = LEFT as f64 + tick as f64 * scale;
        lines.push(format!(
            r##"<path d="M{x:.1} {}V{height}" stroke="#dddddd"/>"##,
            TOP - 6
        ));
        lines.push(format!(
            r#"<text x="{x:.1}" y="{}" text-anchor="middle">{tick} ns</text>"#,
            TOP - 10
        ));
    }
    for (index, row) in rows.iter().enumerate() {
        let y = TOP + index * ROW + ROW / 2;
        lines.push(format!(
            r#"<text x="{}" y="{y}" text-anchor="end">{row}</text>"#,
            LEFT - 8
        ));
    }
    for (series, (name, label, colour)) in SERIES.into_iter().enumerate() {
        let x = 20 + series * (WIDTH - 20) / SERIES.len();
        lines.push(format!(
            r#"<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>"#
        ));
        lines.push(format!(r#"<text x="{}" y="22">{label}</text>"#, x + 16));
        for (index, time) in times[&name].iter().enumerate() {
            let (y, length) = (TOP + index * ROW + series * BAR, time * scale);
            lines.push(format!(
                r#"<rect x="{LEFT}" y="{y}" width="{length:.1}" height="{BAR}" fill="{colour}"/>"#
            ));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
