#include "model/shipped.h"

#include "base/host.h"
#include "base/text.h"
#include "data/names.h"

LoadedModel *shipped_model(const char *domain, const Settings *settings)
{
    const char *folder = variable("AMS_MODELS");
    if (!*folder || settings->mode == MODE_COLLECT || settings->mode == MODE_OFF) return NULL;
    OWNED char *stem = folder_name(domain), *path = format_text("%s/%s.safetensors", folder, stem);
    LoadedModel *model = model_read(path, settings->kernel);
    if (model && !isnan(model->threshold)) return model;
    log_message(LOG_WARNING, "%s: AMS_MODELS has no usable model for this domain: %s", domain,
                model ? "it is not calibrated" : last_error());
    model_release(model);
    return NULL;
}
