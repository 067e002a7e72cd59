//! Slow work, kept off the thread that draws, and the way that it wakes that thread.

use std::collections::HashSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::{Stream, StreamExt};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::runtime::crash;

/// The main loop sleeps on the terminal and on this.
pub struct Alarm {
    pipe: (PipeReader, PipeWriter),
    is_ringing: AtomicBool,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if !self.is_ringing.swap(true, Ordering::SeqCst) {
            (&self.pipe.1).write_all(&[0]).ok();
        }
    }
}

impl Alarm {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { pipe: io::pipe()?, is_ringing: AtomicBool::new(false) }))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.pipe.0.as_fd()
    }

    /// Call this once it has rung, and before looking for what rang it.
    pub fn reset(&self) -> io::Result<()> {
        (&self.pipe.0).read_exact(&mut [0])?;
        self.is_ringing.store(false, Ordering::SeqCst);
        Ok(())
    }
}

#[derive(Clone)]
pub struct Tasks {
    pub waker: Waker,
}

/// Work that is under way. Dropping it discards the result.
pub struct Task<T>(oneshot::Receiver<Result<T>>);

impl Tasks {
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        self.run_after(Duration::ZERO, work)
    }

    /// If the task has been dropped by then, the work is not done.
    pub fn run_after<T: Send + 'static>(
        &self,
        pause: Duration,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let ((sender, receiver), waker) = (oneshot::channel(), self.waker.clone());
        tokio::task::spawn_blocking(move || {
            std::thread::sleep(pause);
            if sender.is_closed() {
                return;
            }
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            sender.send(outcome.unwrap_or_else(|_| Err(anyhow!(crash::last_report())))).ok();
            waker.wake();
        });
        Task(receiver)
    }

    /// The future is made and run on a thread of its own, so it may block too.
    pub fn drive<T: Send + 'static>(&self, work: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        let runtime = tokio::runtime::Handle::current();
        self.run(move || runtime.block_on(work()))
    }

    /// The stream's next item if it has one. Otherwise the main loop is woken when it does.
    pub fn next<T>(&self, stream: &mut (impl Stream<Item = T> + Unpin)) -> Option<T> {
        match stream.poll_next_unpin(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(item) => item,
            Poll::Pending => None,
        }
    }
}

impl<T> Task<T> {
    /// Empties the slot and gives the result, once there is one.
    pub fn take(slot: &mut Option<Self>) -> Option<Result<T>> {
        let outcome = match slot.as_mut()?.0.try_recv() {
            Err(TryRecvError::Empty) => return None,
            received => received.map_err(Into::into).flatten(),
        };
        *slot = None;
        Some(outcome)
    }
}

/// A reading that is done again whenever it is wanted, one at a time. A burst of changes is read once, and a slow
/// reading is done less often, so that it never takes a whole core.
pub struct Pace<T> {
    pub is_wanted: bool,
    reading: Option<Task<(T, Duration)>>,
    last_took: Duration,
}

impl<T: Send + 'static> Pace<T> {
    const LEAST_PAUSE: Duration = Duration::from_millis(60);

    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, reading: None, last_took: Duration::ZERO }
    }

    pub fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    /// The pause to start the next with, if one should start.
    pub fn due(&self) -> Option<Duration> {
        (self.is_wanted && !self.is_reading()).then(|| Self::LEAST_PAUSE.max(self.last_took * 2))
    }

    /// In place of any that is under way.
    pub fn start(&mut self, pause: Duration, tasks: &Tasks, read: impl FnOnce() -> Result<T> + Send + 'static) {
        self.is_wanted = false;
        self.reading = Some(tasks.run_after(pause, move || {
            let began = Instant::now();
            Ok((read()?, began.elapsed()))
        }));
    }

    pub fn take(&mut self) -> Option<Result<T>> {
        Some(Task::take(&mut self.reading)?.map(|(value, took)| {
            self.last_took = took;
            value
        }))
    }
}

/// Notices changes in some folders, and not below them. Clones share one watcher, which starts when first needed.
#[derive(Clone)]
pub struct Watch {
    watcher: Arc<Mutex<(Option<RecommendedWatcher>, HashSet<PathBuf>)>>,
    has_changed: Arc<AtomicBool>,
    waker: Waker,
}

impl Watch {
    pub fn new(tasks: &Tasks) -> Self {
        Self { watcher: Arc::default(), has_changed: Arc::default(), waker: tasks.waker.clone() }
    }

    /// Watches these in place of the last. Says whether any is new, and so may have changed unseen.
    pub fn cover(&self, folders: HashSet<PathBuf>) -> Result<bool> {
        let (watcher, covered) = &mut *self.watcher.lock().unwrap_or_else(PoisonError::into_inner);
        let watcher = match watcher {
            Some(watcher) => watcher,
            None if folders.is_empty() => return Ok(false),
            None => {
                // Without the watcher, which would otherwise keep itself alive.
                let own = Self { watcher: Arc::default(), ..self.clone() };
                let notice = move |_| own.note_change();
                // Reading a file is an event too, unless it is masked.
                watcher.insert(RecommendedWatcher::new(
                    notice,
                    notify::Config::default().with_event_kinds(EventKindMask::CORE),
                )?)
            }
        };
        covered.difference(&folders).for_each(|folder| _ = watcher.unwatch(folder));
        // Asked for afresh each time, because a folder that is deleted and made again has lost its watch.
        let watched: HashSet<_> = watcher.watched_paths()?.into_iter().map(|watched| watched.path).collect();
        let mut has_grown = false;
        for folder in folders.difference(&watched) {
            match watcher.watch(folder, RecursiveMode::NonRecursive) {
                Err(error) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) => return Err(error.into()),
                added => has_grown |= added.is_ok(),
            }
        }
        *covered = folders;
        Ok(has_grown)
    }

    pub fn note_change(&self) {
        if !self.has_changed.swap(true, Ordering::SeqCst) {
            self.waker.wake_by_ref();
        }
    }

    pub fn take_change(&self) -> bool {
        self.has_changed.swap(false, Ordering::SeqCst)
    }
}
