//! A decoder that stands still costs a clip nothing.

use std::process::Command;

use super::Footage;
use crate::support::eventually;
use crate::support::process::Node;

/// Stops the node's decoder for good, at a moment when it waits for a packet and so holds no lock.
fn stall_decoder(node: &Node) -> libc::pid_t {
    let threads = std::fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let folder = threads.into_iter().find(|folder| read(folder.join("comm")).starts_with("decoder")).unwrap();
    let thread: libc::pid_t = folder.file_name().unwrap().to_str().unwrap().parse().unwrap();
    eventually("the decoder to wait", || {
        // SAFETY: the thread is of our own child, and no memory is passed.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, thread, 0usize, 0usize), 0);
            libc::ptrace(libc::PTRACE_INTERRUPT, thread, 0usize, 0usize);
            libc::waitpid(thread, std::ptr::null_mut(), libc::__WALL);
        }
        let is_waiting = read(folder.join("syscall")).starts_with(&format!("{} ", libc::SYS_futex));
        if !is_waiting {
            release(thread);
        }
        is_waiting
    });
    thread
}

fn release(thread: libc::pid_t) {
    // SAFETY: as above.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, thread, 0usize, 0usize) };
}

/// Releases the thread, without which its process cannot be waited for.
struct Stall(libc::pid_t);

impl Drop for Stall {
    fn drop(&mut self) {
        release(self.0);
    }
}

#[test]
fn a_clip_is_whole_although_the_decoder_stalls_while_it_is_open() {
    let footage = Footage::h264("keyint=10");
    let camera = footage.camera();
    let node = Node::start(&format!(
        "[cameras.cam]\nurl = '{}'\nsize = 320\ndeadline = '1m'\nzones.all.points = [[0, 0], [1, 0], [1, 1], [0, 1]]\n\
         [alerts.anyone]\nzone = 'all'\ncooldown = '1h'\nclip = {{ before = '1s', after = '8s' }}\n[history]\n",
        camera.url
    ));
    eventually("an alert", || !node.events("cam", "alert").is_empty());
    let _stall = Stall(stall_decoder(&node));
    let clip = || {
        let link = node.list("/api/events?type=alert").pop()?["clip"].as_str()?.to_owned();
        node.request(&format!("GET {link}"), "", "").filter(|(status, _)| *status == 200)
    };
    eventually("the clip", || clip().is_some());
    let path = node.folder.path().join("clip.mp4");
    std::fs::write(&path, clip().unwrap().1).unwrap();
    let arguments = "-v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0".split(' ');
    let counted = Command::new("ffprobe").args(arguments).arg(&path).output().unwrap().stdout;
    let frames: u32 = String::from_utf8(counted).unwrap().trim().parse().unwrap();
    assert!(frames >= 70, "{frames} frames");
}
