use std::fs;

use tolka_formats::container;

use crate::{assert_rejected, create_directory};

#[test]
fn round_trip_preserves_header_and_aligns_blobs() {
    let mut random = fastrand::Rng::with_seed(1);
    let directory = create_directory(&[]);
    let path = directory.path().join("plan");
    for count in 0..8 {
        let mut generate_section =
            || (0..random.choice([0, 1, 63, 64, 65, 9000]).unwrap()).map(|_| random.u8(..)).collect();
        let header: Vec<u8> = generate_section();
        let blobs: Vec<Vec<u8>> = (0..count).map(|_| generate_section()).collect();
        let blobs: Vec<&[u8]> = blobs.iter().map(Vec::as_slice).collect();
        container::write(&path, &header, &blobs).unwrap();
        let (read_header, read_blobs) = container::open(&path).unwrap();
        assert_eq!(*read_header, *header);
        assert_eq!(read_blobs.iter().map(|blob| &**blob).collect::<Vec<_>>(), blobs);
        assert!(read_blobs.iter().all(|blob| blob.as_ptr().addr() % 64 == 0));
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn open_container_remains_valid_after_replacement() {
    let directory = create_directory(&[]);
    let path = directory.path().join("plan");
    container::write(&path, b"old", &[b"first"]).unwrap();
    let (header, blobs) = container::open(&path).unwrap();
    container::write(&path, b"new", &[]).unwrap();
    assert_eq!((&*header, &*blobs[0]), (&b"old"[..], &b"first"[..]));
}

#[test]
fn open_detects_truncation_and_header_corruption() {
    let directory = create_directory(&[]);
    let path = directory.path().join("plan");
    container::write(&path, b"header", &[b"one", b"two"]).unwrap();
    let original = fs::read(&path).unwrap();
    let assert_rejects = |bytes: &[u8], cause| {
        fs::write(&path, bytes).unwrap();
        assert_rejected(container::open(&path), &["plan", cause]);
    };
    for length in 0..original.len() {
        assert_rejects(&original[..length], if length < 12 { "not a tolka file" } else { "truncated" });
    }
    assert_rejects(&[&original[..], &[0]].concat(), "corrupt");
    for (positions, cause) in [(0..8, "not a tolka file"), (8..12, "version"), (12..16 + 4 * 8 + 6, "corrupt")] {
        for position in positions {
            let mut corrupted = original.clone();
            corrupted[position] ^= 0xff;
            assert_rejects(&corrupted, cause);
        }
    }
}
