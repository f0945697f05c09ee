use serde_json::{Value, json};
use tolka_formats::{Package, Result, Weights};
use tolka_graph::DType;
use zip::CompressionMethod::Stored;

use crate::{assert_rejected, create_directory, create_zip, get_fixture_directory, read_fixture};

const FORMATS: [&str; 5] = ["stored.npz", "deflated.npz", "model.safetensors", "zip.bin", "legacy.bin"];

fn open_fixture(name: &str) -> Result<Weights> {
    Package::open(&get_fixture_directory())?.open_weights(name)
}

fn read_all(name: &str, bytes: &[u8]) -> Result<()> {
    let directory = create_directory(&[(name, bytes)]);
    let weights = Package::open(directory.path())?.open_weights(name)?;
    weights.list_names().iter().try_for_each(|name| weights.get(name).map(drop))
}

/// An `.npz` of one array, with the short header that Marian writes.
fn create_npz(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}  \n");
    let array = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat();
    create_zip(Stored, &[("W.npy", &array)])
}

#[track_caller]
fn assert_tensor(weights: &Weights, name: &str, dtype: DType, shape: &[usize], bytes: &[u8]) {
    let tensor = weights.get(name).unwrap();
    assert_eq!((tensor.dtype(), tensor.shape(), tensor.bytes()), (dtype, shape, bytes), "{:?}", weights.path());
}

#[test]
fn all_formats_load_identical_tensors() {
    let matrix = [0.5f32, -1.0, 2.0, 3.0, 4.25, -8.0].map(f32::to_le_bytes);
    let f16 = [0x3800u16, 0xbc00, 0x4000, 0x4200, 0x4440, 0xc800].map(u16::to_le_bytes);
    let bf16 = matrix.map(|[_, _, low, high]| [low, high]);
    let transposed = [0, 12, 4, 16, 8, 20, 1, 13, 5, 17, 9, 21, 2, 14, 6, 18, 10, 22, 3, 15, 7, 19, 11, 23];
    for name in FORMATS {
        let weights = open_fixture(name).unwrap();
        assert_tensor(&weights, "matrix", DType::F32, &[2, 3], matrix.as_flattened());
        assert_tensor(&weights, "tied", DType::F32, &[2, 3], matrix.as_flattened());
        assert_tensor(&weights, "f16", DType::F16, &[2, 3], f16.as_flattened());
        assert_tensor(&weights, "transposed", DType::I32, &[4, 3, 2], transposed.map(i32::to_le_bytes).as_flattened());
        assert_tensor(&weights, "scalar", DType::I64, &[], &(-7i64).to_le_bytes());
        assert_tensor(&weights, "empty", DType::F32, &[0, 3], &[]);
        if !name.ends_with(".npz") {
            assert_tensor(&weights, "bf16", DType::Bf16, &[2, 3], bf16.as_flattened());
        }
        assert_eq!(weights.list_names().len(), 7);
        assert_rejected(weights.get("absent"), &[name, "no tensor is named \"absent\""]);
    }
}

#[test]
fn repeated_get_shares_one_buffer() {
    for name in FORMATS {
        let weights = open_fixture(name).unwrap();
        let [first, second] = ["matrix"; 2].map(|name| weights.get(name).unwrap());
        assert_eq!(first.bytes().as_ptr(), second.bytes().as_ptr());
    }
}

#[test]
fn marian_config_ends_at_nul_padding() {
    let read_config = |name| open_fixture(name).unwrap().parse_marian_config::<Value>().unwrap();
    assert_eq!(read_config("stored.npz"), Some(json!({"type": "transformer", "dim-vocabs": [8, 9]})));
    assert_eq!(read_config("model.safetensors"), None);
    assert_rejected(
        open_fixture("stored.npz").unwrap().parse_marian_config::<u32>(),
        &["stored.npz", "special:model.yml", "line 1"],
    );
}

#[test]
fn array_headers_are_checked_against_the_data() {
    read_all("a.npz", &create_npz("<i1", "(3,)", b"abc")).unwrap();
    let nested = "(".repeat(5000);
    for shape in ["(2,)", "(4,)", "(-3,)", "(1099511627776,)", "(4294967296, 4294967296, 3)", &nested] {
        assert_rejected(read_all("a.npz", &create_npz("<i1", shape, b"abc")), &["a.npz", "\"W\""]);
    }
    let weights = open_fixture("unsupported.npz").unwrap();
    assert_eq!(weights.get("big_endian").unwrap().as_slice::<f32>(), [1.0, 1.0]);
    assert_rejected(weights.get("objects"), &["|O", "not supported"]);
}

#[test]
fn truncated_file_is_rejected() {
    for name in FORMATS {
        let original = read_fixture(name);
        assert_rejected(read_all(name, &[]), &[name, "empty"]);
        for length in (2..original.len()).rev().step_by(7) {
            assert_rejected(read_all(name, &original[..length]), &[name, "truncated"]);
        }
    }
}

#[test]
fn random_corruption_loads_or_reports_file_name() {
    let mut random = fastrand::Rng::with_seed(2);
    for name in FORMATS {
        let original = read_fixture(name);
        let mut error_count = 0;
        for _ in 0..200 {
            let mut corrupted = original.clone();
            for _ in 0..random.usize(1..4) {
                corrupted[random.usize(..original.len())] = random.u8(..);
            }
            if let Err(error) = read_all(name, &corrupted) {
                assert_rejected::<()>(Err(error), &[name]);
                error_count += 1;
            }
        }
        assert!(error_count > 50, "{name}: {error_count}");
    }
}

#[test]
fn non_weight_files_are_rejected_with_cause() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 242043056\n";
    for name in FORMATS {
        assert_rejected(read_all(name, pointer), &[name, "git lfs pull"]);
    }
    assert_rejected(read_all("model.bin", [1u64, 0].map(u64::to_le_bytes).as_flattened()), &["model.bin", "truncated"]);
    assert_rejected(read_all("model.h5", b"\x89HDF"), &["model.h5", ".safetensors"]);
}

#[test]
fn malicious_checkpoints_are_rejected() {
    assert_rejected(open_fixture("runs_code.bin"), &["runs_code.bin", "asks to run", "print"]);
    assert_rejected(open_fixture("expanded.pt").unwrap().get("huge"), &["expanded.pt", "larger than the file"]);
}
