//! Starts and ends process groups, and reaps every child, as PID 1 must.

use std::collections::HashMap;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process_group, setrlimit, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// What Lambda gives a runtime between SIGTERM and SIGKILL.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

type Watchers = Arc<Mutex<HashMap<Pid, oneshot::Sender<ExitStatus>>>>;

pub struct Processes {
    watchers: Watchers,
    _reaper: AbortOnDropHandle<()>,
}

impl Processes {
    pub fn adopt() -> std::io::Result<Self> {
        // So that orphans come here also where this is not PID 1.
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (watchers, mut exits) = (Watchers::default(), signal(SignalKind::child())?);
        let shared = watchers.clone();
        let reaper = tokio::spawn(async move {
            while exits.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    shared.lock().remove(&pid).map(|watcher| watcher.send(ExitStatus::from_raw(status.as_raw())));
                }
            }
        });
        Ok(Self { watchers, _reaper: AbortOnDropHandle::new(reaper) })
    }

    pub fn spawn(&self, command: &mut Command) -> std::io::Result<Group> {
        let mut watchers = self.watchers.lock();
        let leader = Pid::from_child(&command.process_group(0).spawn()?);
        let (watcher, exit) = oneshot::channel();
        watchers.insert(leader, watcher);
        Ok(Group { leader, exit })
    }
}

/// Each waiting execution holds one, and the usual soft limit is 1,024.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let enough = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|current| current.max(enough)), ..limit }).ok();
}

/// A process and its children. Dropping it kills them all.
pub struct Group {
    leader: Pid,
    exit: oneshot::Receiver<ExitStatus>,
}

impl Group {
    pub async fn exited(&mut self) -> ExitStatus {
        (&mut self.exit).await.unwrap_or_default()
    }

    pub async fn terminate(mut self) {
        if kill_process_group(self.leader, Signal::TERM).is_ok() {
            drop(timeout(TIME_TO_EXIT, self.exited()).await);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only when none is left.
        kill_process_group(self.leader, Signal::KILL).ok();
    }
}
