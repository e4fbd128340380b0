//! The memory limit of the container that this process runs in.

use std::fs::read_to_string;
use std::path::Path;

/// Version 1 of cgroups writes "no limit" as a number above this.
const NO_LIMIT: u64 = 1 << 60;

/// The process's memory limit in bytes. It is absent if there is none, or this is not Linux.
pub fn of_this_process() -> Option<u64> {
    lowest(&read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// A group's ancestors limit it too. In a container, the mount may hold only the innermost group, as its root.
fn lowest(memberships: &str, mount: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => continue,
        };
        let limit_of = |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        limits.extend(Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit_of));
    }
    limits.into_iter().filter(|bytes| *bytes < NO_LIMIT).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_is_found_in_both_versions_of_cgroups() {
        for (memberships, files, expected) in [
            ("0::/", &[("memory.max", "512\n")][..], Some(512)),
            ("0::/", &[("memory.max", "max\n")], None),
            ("0::/pod/container", &[("pod/container/memory.max", "max"), ("pod/memory.max", "7")], Some(7)),
            ("5:cpu:/\n4:memory:/pod/container\n0::/", &[("memory/memory.limit_in_bytes", "9")], Some(9)),
            ("4:memory:/", &[("memory/memory.limit_in_bytes", "9223372036854771712")], None),
        ] {
            let mount = tempfile::tempdir().unwrap();
            for (path, text) in files {
                std::fs::create_dir_all(mount.path().join(path).parent().unwrap()).unwrap();
                std::fs::write(mount.path().join(path), text).unwrap();
            }
            assert_eq!(lowest(memberships, mount.path()), expected, "{memberships}");
        }
    }
}
