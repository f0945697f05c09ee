//! Run-time selection of the instruction set.

use crate::simd::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Simd, avx2::Avx2, avx512::Avx512};
#[cfg(target_arch = "aarch64")]
use crate::simd::{Simd, neon::Neon};

/// Proof that this CPU has an instruction set.
#[derive(Copy, Clone, Debug, PartialEq)]
pub struct Cpu(pub(crate) Isa);

#[derive(Copy, Clone, Debug, PartialEq)]
pub(crate) enum Isa {
    Portable(Portable<4, 2>),
    /// The lane count and tile shape of AVX-512 in portable code, so that any CPU can test the kernels in that shape.
    #[cfg(test)]
    Wide(Portable<16, 4>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

/// Evaluates `$body` with `$simd` bound to the instruction set of `$cpu`.
macro_rules! dispatch {
    ($cpu:expr, $simd:ident => $body:expr) => {
        match $cpu.0 {
            $crate::cpu::Isa::Portable($simd) => $body,
            #[cfg(test)]
            $crate::cpu::Isa::Wide($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::cpu::Isa::Neon($simd) => $body,
        }
    };
}
pub(crate) use dispatch;

/// `TOLKA_ISA` names no instruction set.
#[derive(Debug, thiserror::Error)]
#[error("TOLKA_ISA is {0:?}; it must be scalar, avx2, avx512 or neon")]
pub struct UnknownIsa(String);

impl Cpu {
    const PORTABLE: Cpu = Cpu(Isa::Portable(Portable { bf16: false }));

    /// Returns the best instruction set of this CPU, capped by `TOLKA_ISA` if that is set and not empty.
    pub fn detect() -> Result<Cpu, UnknownIsa> {
        Self::detect_with_cap(&std::env::var_os("TOLKA_ISA").unwrap_or_default().to_string_lossy())
    }

    pub(crate) fn detect_with_cap(cap: &str) -> Result<Cpu, UnknownIsa> {
        let allowed: &[&str] = match cap {
            "" => &["avx2", "avx512", "neon"],
            "scalar" => &[],
            "avx2" => &["avx2"],
            "avx512" => &["avx2", "avx512"],
            "neon" => &["neon"],
            _ => return Err(UnknownIsa(cap.to_owned())),
        };
        let is_allowed = |cpu: &Cpu| allowed.iter().any(|family| cpu.name().starts_with(family));
        Ok(Self::list_available().into_iter().rfind(is_allowed).unwrap_or(Self::PORTABLE))
    }

    /// Returns every instruction set that this CPU supports, the best last.
    pub fn list_available() -> Vec<Cpu> {
        let mut all = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        all.extend(Avx2::detect().map(Isa::Avx2).into_iter().chain(Avx512::detect().map(Isa::Avx512)).map(Cpu));
        #[cfg(target_arch = "aarch64")]
        all.extend(Neon::detect().map(Isa::Neon).map(Cpu));
        all
    }

    /// Returns a name that differs between instruction sets whose packed weights or results differ.
    pub fn name(self) -> &'static str {
        match self.0 {
            Isa::Portable(_) => "scalar",
            #[cfg(test)]
            Isa::Wide(_) => "wide",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) if simd.has_bf16() => "avx512-vnni-bf16",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => "avx512-vnni",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) if simd.with_i8mm().is_some() => "neon-i8mm",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => "neon-dotprod",
        }
    }
}
