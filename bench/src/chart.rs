//! The timing table as a dot chart, in SVG. The rows span several powers of ten, so
//! the axis is logarithmic: a ratio is the same distance in every row.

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
const WIDTH: usize = 900;
const LEFT: usize = 230;
const RIGHT: usize = 30;
const TOP: usize = 80;
const RADIUS: usize = 4;
/// Each series is this much lower in its row than the last, so that equal times stay visible.
const STAGGER: usize = 3;
const ROW: usize = 2 * RADIUS + STAGGER * SERIES.len();

/// The steps of 1, 2 and 5 that take in every time.
fn ticks(times: &Table) -> Vec<f64> {
    let times = || times.values().flatten().flatten();
    let steps: Vec<f64> = (0..9)
        .flat_map(|power| [1, 2, 5].map(|step| f64::from(step * 10_i32.pow(power)) / 1e3))
        .collect();
    let first = steps.partition_point(|step| times().all(|time| step <= time));
    let last = steps.partition_point(|step| times().any(|time| step <= time));
    steps[first.saturating_sub(1).min(last)..steps.len().min(last + 1)].to_vec()
}

pub fn draw(rows: &[String], times: &Table) -> String {
    let ticks = ticks(times);
    let (least, most) = (ticks[0], ticks[ticks.len() - 1]);
    let x_of =
        |time: f64| LEFT as f64 + (WIDTH - LEFT - RIGHT) as f64 * (time / least).log(most / least);
    let height = TOP + ROW * rows.len();
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        "<title>Host CPU time for each request; further left is better</title>".into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(
            r#"<text x="{LEFT}" y="{}">Nanoseconds for each request, on a logarithmic scale. Further left is better.</text>"#,
            TOP - 30
        ),
    ];
    for (index, row) in rows.iter().enumerate() {
        let y = TOP + index * ROW;
        if index % 2 == 0 {
            lines.push(format!(
                r##"<rect y="{y}" width="100%" height="{ROW}" fill="#f3f3f3"/>"##
            ));
        }
        lines.push(format!(
            r#"<text x="{}" y="{}" text-anchor="end">{row}</text>"#,
            LEFT - 12,
            y + ROW / 2 + 4
        ));
    }
    for &tick in &ticks {
        let x = x_of(tick);
        lines.push(format!(
            r##"<path d="M{x:.1} {}V{height}" stroke="#dddddd"/>"##,
            TOP - 6
        ));
        lines.push(format!(
            r#"<text x="{x:.1}" y="{}" text-anchor="middle">{tick}</text>"#,
            TOP - 10
        ));
    }
    for (series, (name, label, colour)) in SERIES.into_iter().enumerate() {
        let Some(times) = times.get(&name) else {
            continue;
        };
        let dot = |x: f64, y: usize| {
            format!(r#"<circle cx="{x:.1}" cy="{y}" r="{RADIUS}" fill="{colour}"/>"#)
        };
        let x = 20 + series * (WIDTH - 20) / SERIES.len();
        lines.push(dot(x as f64, 18));
        lines.push(format!(r#"<text x="{}" y="22">{label}</text>"#, x + 10));
        for (index, time) in times.iter().enumerate() {
            let y = TOP + index * ROW + RADIUS + 1 + series * STAGGER;
            lines.extend(time.map(|time| dot(x_of(time), y)));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
