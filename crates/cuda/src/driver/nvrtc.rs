//! Compiles CUDA source with NVRTC, which needs neither a driver nor a device.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use tolka_runtime::{Error, Result};

use super::build_missing_library_error;

/// The functions that return the size and the bytes of one output of a program.
type OutputGetters =
    (unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult, unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult);

/// The loaded NVRTC library.
pub struct Nvrtc {
    pub major_version: i32,
}

/// A compiled translation unit.
pub struct NvrtcProgram(nvrtcProgram);

impl Nvrtc {
    pub fn load() -> Result<Self> {
        let mut major_version = 0;
        // SAFETY: loading NVIDIA's library runs only its own initializers, and the version is two integers.
        unsafe {
            if !sys::is_culib_present() {
                return Err(build_missing_library_error("libnvrtc"));
            }
            check_status(sys::nvrtcVersion(&mut major_version, &mut 0))?;
        }
        Ok(Self { major_version })
    }

    /// Compiles `source` for `compute_capability`, such as 90 for 9.0. An error contains the compiler's log.
    pub fn compile(&self, source: &str, compute_capability: i32) -> Result<NvrtcProgram> {
        let architecture = to_c_string(&format!("--gpu-architecture=sm_{compute_capability}"));
        let options = [&architecture, c"--std=c++17", c"--device-as-default-execution-space"].map(CStr::as_ptr);
        let (source, mut handle) = (to_c_string(source), null_mut());
        // SAFETY: the strings end in NUL, and there are no headers.
        check_status(unsafe {
            sys::nvrtcCreateProgram(&mut handle, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null())
        })?;
        let program = NvrtcProgram(handle);
        // SAFETY: the program exists, and the options end in NUL.
        match unsafe { sys::nvrtcCompileProgram(handle, options.len() as i32, options.as_ptr()) } {
            nvrtcResult::NVRTC_SUCCESS => Ok(program),
            status => {
                let log = program.read_text((sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog))?;
                Err(Error::Device(format!("NVRTC failed: {status:?}\n{log}")))
            }
        }
    }
}

impl NvrtcProgram {
    pub fn read_cubin(&self) -> Result<Vec<u8>> {
        self.read_output((sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN))
    }

    #[cfg(test)]
    pub fn read_ptx(&self) -> Result<String> {
        self.read_text((sys::nvrtcGetPTXSize, sys::nvrtcGetPTX))
    }

    fn read_text(&self, getters: OutputGetters) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read_output(getters)?).trim_end_matches('\0').into())
    }

    fn read_output(&self, (get_size, get_bytes): OutputGetters) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program exists, and the buffer has the size that NVRTC reported for this output.
        unsafe {
            check_status(get_size(self.0, &mut len))?;
            let mut output = vec![0_u8; len];
            check_status(get_bytes(self.0, output.as_mut_ptr().cast())).map(|()| output)
        }
    }
}

impl Drop for NvrtcProgram {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

pub(super) fn to_c_string(text: &str) -> CString {
    CString::new(text).expect("generated code has no NUL")
}

fn check_status(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| Error::Device(format!("NVRTC failed: {status:?}")))
}
