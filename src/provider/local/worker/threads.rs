//! Leaves busy cores alone. The threads meet after every operation, so one that shares its core with a build holds up all.

use std::time::{Duration, Instant};

/// The kernel counts idle time in hundredths of a second.
const SPAN: Duration = Duration::from_millis(150);

pub struct Threads {
    count: u32,
    range: (u32, u32),
    since: Option<(Instant, f64)>,
}

impl Threads {
    /// Without the user's number, up to one for each core.
    pub fn new(set: Option<u32>) -> Self {
        let allowed = std::thread::available_parallelism().map_or(1, |count| count.get());
        let set = set.map(|count| count.min(allowed as u32));
        let most = set.unwrap_or(allowed.min(sysinfo::System::physical_core_count().unwrap_or(allowed)) as u32);
        Self { count: most, range: (set.unwrap_or(most.div_ceil(4)), most), since: None }
    }

    pub fn most(&self) -> u32 {
        self.range.1
    }

    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (started, had) = *self.since.get_or_insert_with(|| (Instant::now(), seconds_to_spare().unwrap_or(0.0)));
        let result = within(self.count, work);
        if started.elapsed() >= SPAN {
            let cores = seconds_to_spare().map(|has| (has - had) / started.elapsed().as_secs_f64());
            self.count = cores.map_or(self.count, |cores| ((cores + 0.4) as u32).clamp(self.range.0, self.range.1));
            self.since = None;
        }
        result
    }
}

/// The processor time so far that was idle, or this process's own.
fn seconds_to_spare() -> Option<f64> {
    let uptime = std::fs::read_to_string("/proc/uptime").ok()?;
    let own = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    Some(uptime.split_whitespace().nth(1)?.parse::<f64>().ok()? + Duration::try_from(own).ok()?.as_secs_f64())
}

/// llama-cpp-2 fixes a context's threads when it is made, so this is OpenMP's `teams thread_limit(count)`.
#[cfg(target_env = "gnu")]
fn within<T>(count: u32, work: impl FnOnce() -> T) -> T {
    type Work<'a> = &'a mut dyn FnMut();
    unsafe extern "C" {
        fn GOMP_teams_reg(
            run: extern "C" fn(*mut libc::c_void),
            data: *mut libc::c_void,
            teams: u32,
            threads: u32,
            flags: u32,
        );
    }
    extern "C" fn run(work: *mut libc::c_void) {
        // SAFETY: it is the pointer from below.
        unsafe { (*work.cast::<Work>())() }
    }
    let (mut work, mut result) = (Some(work), None);
    let mut once: Work = &mut || result = work.take().map(|work| work());
    // SAFETY: with one team, it calls `run` once, on this thread, before it returns.
    unsafe { GOMP_teams_reg(run, (&raw mut once).cast(), 1, count, 0) };
    result.expect("it has run")
}

#[cfg(not(target_env = "gnu"))]
fn within<T>(_count: u32, work: impl FnOnce() -> T) -> T {
    work()
}
