//! Tables, bars and amounts for people.

const NONE: &str = "-";
const BAR_WIDTH: u64 = 16;

/// Empty if there are no rows.
pub(crate) fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let rows = rows.map(|row| row.map(|cell| if cell.is_empty() { NONE.to_owned() } else { printable(&cell) }));
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Clients choose the names of collections, and must not steer the terminal with them.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Joins those that are not empty.
pub(crate) fn sections(sections: impl IntoIterator<Item = String>) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Draws over a terminal's contents, and cuts off what does not fit. A line feed or a wrapped line would scroll the top away.
pub(crate) fn screen(text: &str) -> String {
    let (home, next_line, erase_below) = ("\x1b[H", "\x1b[E", "\x1b[J");
    let (erase_line, wrap_off, wrap_on) = ("\x1b[K", "\x1b[?7l", "\x1b[?7h");
    let lines = text.replace('\n', &format!("{erase_line}{next_line}"));
    format!("{home}{wrap_off}{lines}{erase_below}{wrap_on}{next_line}")
}

/// Only nothing is an empty bar, and only all a full one.
pub(crate) fn bar(part: u64, whole: u64) -> String {
    let filled = match part {
        0 => 0,
        _ if part >= whole => BAR_WIDTH,
        _ => ((part as f64 / whole as f64 * BAR_WIDTH as f64).round() as u64).clamp(1, BAR_WIDTH - 1),
    };
    "█".repeat(filled as usize) + &"░".repeat((BAR_WIDTH - filled) as usize)
}

pub(crate) fn percent(part: u64, whole: u64) -> String {
    format!("{}%", u128::from(part) * 100 / u128::from(whole.max(1)))
}

pub(crate) fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog2() / 10) as usize {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power - 1];
            format!("{:.1} {unit}", bytes as f64 / (1_u64 << (10 * power)) as f64)
        }
    }
}

pub(crate) fn time(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_hold_at_their_extremes() {
        assert_eq!([0, 1023, 1536, u64::MAX].map(size), ["0 B", "1023 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!([0, 61, 3660].map(time), ["0s", "1m01s", "1h01m"]);
        let filled = [(0, 0), (1, 1000), (500, 1000), (999, 1000), (7, 5)].map(|(a, b)| bar(a, b).matches('█').count());
        assert_eq!(filled, [0, 1, 8, 15, 16]);
        assert_eq!([percent(0, 0), percent(u64::MAX, u64::MAX)], ["0%", "100%"]);
    }
}
