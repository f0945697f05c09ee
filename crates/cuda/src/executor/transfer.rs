//! Packs a run's inputs for one upload, and unpacks its outputs from one download.

use bytemuck::cast_slice_mut;
use tolka_runtime::{Bindings, Result};

use super::layout::ArenaLayout;
use crate::plan::requirements::{DeviceLocation, SectionRole};
use crate::plan::uploads::Histories;
use crate::program::Program;

/// Writes the uploads to `host`. Padding rows read row 0 of an embedding table, attend to no keys, and write no cache
/// row.
pub fn pack_inputs(program: &Program, bindings: &Bindings, layout: &ArenaLayout, host: &mut [u8]) -> Result<()> {
    let (host, histories) = host[..layout.uploads.end].split_at_mut(layout.histories_offset);
    let mut histories = Histories { rows: cast_slice_mut(histories), len: 0 };
    for (section, bytes) in program.requirements.sections.iter().zip(&layout.sections) {
        if let SectionRole::Upload(upload) = &section.role {
            upload.write(bindings, &mut host[bytes.clone()], &mut histories)?;
        }
    }
    Ok(())
}

/// Binds the outputs, without their padding.
pub fn unpack_outputs(program: &Program, bindings: &mut Bindings, layout: &ArenaLayout, host: &[u8]) -> Result<()> {
    for (output, view) in &program.outputs {
        let DeviceLocation::Section(section) = view.location else { unreachable!("outputs are downloaded sections") };
        let [width, stride] =
            [&view.columns, &view.stride].map(|dim| layout.sizes.count_elements(std::slice::from_ref(dim)));
        let [start, width, stride] = [view.offset, width, stride].map(|elements| elements * view.dtype.size());
        let rows = host[layout.sections[section].clone()].chunks(stride.max(1));
        for (destination, source) in bindings.prepare(output)?.bytes_mut().chunks_mut(width.max(1)).zip(rows) {
            destination.copy_from_slice(&source[start..][..width]);
        }
    }
    Ok(())
}
