//! Starts and ends process groups, and reaps every child, as PID 1 must.

use std::collections::HashMap;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process_group, setrlimit, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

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

/// Raises the limit on open files. Each waiting execution holds a connection, and the usual soft limit is 1,024.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let enough = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|current| current.max(enough)), ..limit }).ok();
}

/// Kills this process's children, and theirs as it adopts them. [`Processes`] must be reaping meanwhile.
#[cfg(target_os = "linux")]
pub async fn kill_descendants() -> anyhow::Result<()> {
    const ROUNDS: usize = 500;
    const PAUSE: std::time::Duration = std::time::Duration::from_millis(10);
    // In a chroot, /proc may be missing, or may number the processes of another namespace.
    if !procfs::process::Process::myself().is_ok_and(|own| own.pid as u32 == std::process::id()) {
        return Ok(());
    }
    for _ in 0..ROUNDS {
        let all = procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok());
        let children = all.filter(|stat| stat.ppid as u32 == std::process::id());
        let children: Vec<_> = children.filter_map(|stat| Pid::from_raw(stat.pid)).collect();
        if children.is_empty() {
            return Ok(());
        }
        for child in children {
            rustix::process::kill_process(child, Signal::KILL).ok();
        }
        tokio::time::sleep(PAUSE).await;
    }
    anyhow::bail!("some of the handler's processes cannot be killed; check whether they run as another user")
}

/// A process group.
pub struct Group {
    leader: Pid,
    exit: oneshot::Receiver<ExitStatus>,
}

impl Group {
    /// Waits for the group's first process.
    pub async fn exited(&mut self) -> ExitStatus {
        (&mut self.exit).await.unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only when no process is left.
        kill_process_group(self.leader, signal).ok();
    }
}
