use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tolka_cpu::CpuBackend;
#[cfg(feature = "cuda")]
use tolka_cuda::{CudaBackend, CudaOptions};
use tolka_runtime::Backend;

use crate::{Error, PlanCache, Result};

/// The device that runs a model. It parses from `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The host CPU.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this device index.
    Cuda(usize),
}

impl Device {
    /// The backend that compiles and runs graphs for this device. Kernels that it compiles are kept in `cache`.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn backend(self, cache: Option<&PlanCache>) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Cpu => Box::new(CpuBackend::detect()?),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(_) => return Err(Error::Setting("this build lacks the Cargo feature `cuda`".into())),
            #[cfg(feature = "cuda")]
            Self::Cuda(device) => {
                let kernel_cache = cache.and_then(|cache| {
                    let directory = cache.directory().join("kernels");
                    cache.create_directory(&directory).ok().map(|()| directory)
                });
                Box::new(CudaBackend::open(CudaOptions { device, kernel_cache, memory_limit: None })?)
            }
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let device = match name {
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => name.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda),
        };
        device.ok_or_else(|| Error::Setting(format!("there is no device `{name}`; use cpu, cuda or cuda:N")))
    }
}

impl Serialize for Device {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Cpu => serializer.serialize_str("cpu"),
            Self::Cuda(index) => serializer.collect_str(&format_args!("cuda:{index}")),
        }
    }
}

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
