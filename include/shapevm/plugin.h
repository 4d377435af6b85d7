/* What a shared object defines so that `shapevm --plugin FILE.so` can open programs that use its operators.
 *
 * It defines one of the two functions, which adds the operators to the options. It need not link to the library: the
 * command has the same symbols. A plugin is native code and runs with the command's rights. */
#ifndef SHAPEVM_PLUGIN_H
#define SHAPEVM_PLUGIN_H

#include "shapevm/shapevm.h"

#ifdef __cplusplus
namespace shapevm {
class LoadOptions;
}

extern "C" {

/* May throw. */
__attribute__((visibility("default"))) void shapevm_plugin_cpp(shapevm::LoadOptions& options);
#endif

__attribute__((visibility("default"))) shapevm_status shapevm_plugin(shapevm_options* options, shapevm_error** error);

#ifdef __cplusplus
}
#endif

#endif
