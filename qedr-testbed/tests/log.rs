//! The driver's `log` feature. A logger is global, so this is a program of its own.

use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};
use qedr_os_bare::Page;
use qedr_testbed::{Settings, TOUR_PAGES, Testbed};

struct Lines(Mutex<Vec<(Level, String)>>);

impl Log for Lines {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = (record.level(), record.args().to_string());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

#[test]
fn the_tour_logs_its_objects_and_no_warning() {
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(LevelFilter::Trace);
    let mut memory = vec![Page::ZERO; TOUR_PAGES];
    let testbed = Testbed::new(&mut memory, &Settings::default()).unwrap();
    testbed.tour(|_| ()).unwrap();

    let lines = LINES.0.lock().unwrap();
    for start in [
        "opened a device",
        "created CQ",
        "created QP 0xff",
        "registered",
    ] {
        assert!(
            lines.iter().any(|(_, line)| line.starts_with(start)),
            "{start}"
        );
    }
    assert!(lines.iter().all(|(level, _)| *level > Level::Warn));
}
