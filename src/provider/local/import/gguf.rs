//! GGUF files, through llama.cpp's own reader and writer.

use crate::protocol::{Error, Result};
use llama_cpp_2::gguf::GgufContext;
use llama_cpp_sys_2 as sys;
use std::ffi::CString;
use std::io::Write;
use std::path::Path;

pub enum Field {
    Number(u32),
    Real(f32),
    Flag(bool),
    Text(String),
    Texts(Vec<String>),
    Numbers(Vec<i32>),
    Reals(Vec<f32>),
    Bytes(Vec<u8>),
}

pub struct Tensor<'a> {
    pub name: String,
    pub kind: sys::ggml_type,
    /// Outermost first, as safetensors has it.
    pub shape: Vec<usize>,
    /// Made only when its turn comes, so that one is in memory at a time.
    pub data: Box<dyn Fn() -> Vec<u8> + 'a>,
}

/// llama.cpp aborts over what it does not accept, so this belongs in a worker.
pub fn write(path: &Path, fields: &[(String, Field)], tensors: &[Tensor]) -> Result<()> {
    // SAFETY: each pointer is to a live value of the stated length, which llama.cpp copies.
    let (is_written, alignment) = unsafe {
        let mem_size = sys::ggml_tensor_overhead() * (tensors.len() + 1);
        let shapes =
            sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true });
        let header = sys::gguf_init_empty();
        for (name, field) in fields {
            let name = CString::new(&**name)?;
            let key = name.as_ptr();
            let list = |kind, data: *const u8, length| sys::gguf_set_arr_data(header, key, kind, data.cast(), length);
            match field {
                Field::Number(it) => sys::gguf_set_val_u32(header, key, *it),
                Field::Real(it) => sys::gguf_set_val_f32(header, key, *it),
                Field::Flag(it) => sys::gguf_set_val_bool(header, key, *it),
                Field::Text(it) => sys::gguf_set_val_str(header, key, CString::new(&**it)?.as_ptr()),
                Field::Numbers(it) => list(sys::GGUF_TYPE_INT32, it.as_ptr().cast(), it.len()),
                Field::Reals(it) => list(sys::GGUF_TYPE_FLOAT32, it.as_ptr().cast(), it.len()),
                Field::Bytes(it) => list(sys::GGUF_TYPE_UINT8, it.as_ptr(), it.len()),
                Field::Texts(it) => {
                    let texts = it.iter().map(|text| CString::new(&**text)).collect::<Result<Vec<_>, _>>()?;
                    let mut pointers = Vec::from_iter(texts.iter().map(|text| text.as_ptr()));
                    sys::gguf_set_arr_str(header, key, pointers.as_mut_ptr(), pointers.len());
                }
            }
        }
        for Tensor { name, kind, shape, .. } in tensors {
            let sizes = Vec::from_iter(shape.iter().rev().map(|size| *size as i64));
            let tensor = sys::ggml_new_tensor(shapes, *kind, sizes.len() as i32, sizes.as_ptr());
            sys::gguf_add_tensor(header, sys::ggml_set_name(tensor, CString::new(&**name)?.as_ptr()));
        }
        let outcome = (sys::gguf_write_to_file(header, c_path(path)?.as_ptr(), true), sys::gguf_get_alignment(header));
        sys::gguf_free(header);
        sys::ggml_free(shapes);
        outcome
    };
    if !is_written {
        return Err(Error::new(format!("cannot write {}", path.display())));
    }
    let mut file = std::fs::File::options().append(true).open(path)?;
    for tensor in tensors {
        let mut data = (tensor.data)();
        data.resize(data.len().next_multiple_of(alignment), 0);
        file.write_all(&data)?;
    }
    Ok(())
}

pub fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// A file's metadata. A key of another type reads as absent, where llama.cpp would abort.
pub struct Header(GgufContext);

impl Header {
    pub fn read(path: &Path) -> Option<Self> {
        GgufContext::from_file(path).map(Self)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.val_str(self.find(key, sys::GGUF_TYPE_STRING)?)
    }

    /// `key` is below the architecture's name.
    pub fn number(&self, key: &str) -> Option<u64> {
        let key = format!("{}.{key}", self.text("general.architecture")?);
        Some(self.0.val_u32(self.find(&key, sys::GGUF_TYPE_UINT32)?).into())
    }

    /// Without a pooling type, a model gives text.
    pub fn is_embedder(&self) -> bool {
        self.number("pooling_type").is_some_and(|pooling| pooling > 0)
    }

    fn find(&self, key: &str, kind: sys::gguf_type) -> Option<i64> {
        Some(self.0.find_key(key)).filter(|index| *index >= 0 && self.0.kv_type(*index) == kind)
    }
}
