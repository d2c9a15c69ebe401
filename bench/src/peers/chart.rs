//! Draws each implementation's rate as a bar, relative to that of the fastest other crate.

use super::implementations::IMPLEMENTATION_NAMES;
use crate::stats::format_number;

const COLOURS: [&str; 4] = ["#c6302b", "#5b7fa6", "#8fb3d9", "#a8a8a8"];
const CHART_LEFT: f64 = 250.0;
const CHART_WIDTH: f64 = 430.0;
const BAR_ROW_HEIGHT: usize = 13;
const GROUP_HEIGHT: usize = 4 * BAR_ROW_HEIGHT + 14;
const CHART_TOP: usize = 64;

pub fn render_svg(workloads: &[(&str, [f64; 4])]) -> String {
    let get_best_peer_rate = |rates: &[f64; 4]| rates[1].max(rates[2]);
    let ratios = workloads
        .iter()
        .flat_map(|(_, rates)| rates.map(|rate| rate / get_best_peer_rate(rates)));
    let pixels_per_ratio = CHART_WIDTH / ratios.fold(1.0, f64::max);
    let height = CHART_TOP + GROUP_HEIGHT * workloads.len();
    let mut elements = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{height}" font-family="sans-serif" font-size="12">"#),
        format!(r#"<rect width="800" height="{height}" fill="white"/>"#),
        r#"<text x="12" y="22" font-size="15">Lock cycles per second, relative to the best other crate (dashed)</text>"#.to_owned(),
    ];
    for (index, (name, colour)) in IMPLEMENTATION_NAMES.iter().zip(COLOURS).enumerate() {
        let x = 12 + 140 * index;
        elements.push(format!(
            r#"<rect x="{x}" y="35" width="11" height="11" fill="{colour}"/>"#
        ));
        elements.push(format!(r#"<text x="{}" y="45">{name}</text>"#, x + 16));
    }
    for (group_index, (name, rates)) in workloads.iter().enumerate() {
        let top = CHART_TOP + GROUP_HEIGHT * group_index;
        let (x, y) = (CHART_LEFT - 10.0, top + 2 * BAR_ROW_HEIGHT + 4);
        elements.push(format!(
            r#"<text x="{x}" y="{y}" text-anchor="end">{name}</text>"#
        ));
        for (index, (rate, colour)) in rates.iter().zip(COLOURS).enumerate() {
            let (ratio, y) = (
                rate / get_best_peer_rate(rates),
                top + BAR_ROW_HEIGHT * index,
            );
            let (width, bar_height) = (ratio * pixels_per_ratio, BAR_ROW_HEIGHT - 2);
            let label = format!("{ratio:.2}× ({})", format_number(*rate));
            elements.push(format!(
                r#"<rect x="{CHART_LEFT}" y="{y}" width="{width:.1}" height="{bar_height}" fill="{colour}"/>"#
            ));
            let (x, y) = (CHART_LEFT + width.max(pixels_per_ratio) + 5.0, y + 10);
            elements.push(format!(
                r#"<text x="{x:.1}" y="{y}" font-size="11">{label}</text>"#
            ));
        }
    }
    let (x, top, bottom) = (CHART_LEFT + pixels_per_ratio, CHART_TOP - 6, height - 8);
    elements.push(format!(
        r#"<path d="M{x:.1} {top}V{bottom}" stroke="black" stroke-dasharray="3"/>"#
    ));
    elements.join("\n") + "\n</svg>\n"
}
