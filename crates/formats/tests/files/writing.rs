use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;

use tolka_formats::{NpyWriter, Packing, Result, write_file, write_weights};

use crate::{assert_rejected, create_directory};

type Writer = fn(&Path) -> Result<()>;

const WRITERS: [Writer; 3] = [
    |path| write_file(path, b"new"),
    |path| NpyWriter::create(path, 2)?.finish(),
    |path| write_weights(path, &[], Packing::Float),
];

#[test]
fn write_atomically_replaces_symlink_target() {
    for write in WRITERS {
        let directory = create_directory(&[("target.npz", b"old")]);
        let [link, target, plain] = ["link.npz", "target.npz", "plain.npz"].map(|name| directory.path().join(name));
        symlink("target.npz", &link).unwrap();
        write(&link).unwrap();
        write(&plain).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(target).unwrap(), fs::read(plain).unwrap());
    }
}

#[test]
fn write_atomically_rejects_non_regular_file() {
    let directory = create_directory(&[]);
    let path = directory.path().join("socket.npz");
    let _socket = UnixListener::bind(&path).unwrap();
    for write in WRITERS {
        assert_rejected(write(&path), &["socket.npz", "not a regular file"]);
        assert!(path.exists() && !path.is_file());
    }
}
