"""The attributes that Headrace reads from, or sets on, vLLM's objects. Add to this list when the engine uses another.

A key is a module, a class, or one of the serving classes on the server's `state`.
"""

MEMBERS = {
    # Starting
    "vllm": "__version__ __version_tuple__",
    "vllm.AsyncEngineArgs": "from_cli_args create_engine_config create_model_config",
    "vllm.envs": "VLLM_AUDIO_FETCH_TIMEOUT VLLM_MAX_BAD_WORDS_TOTAL_TOKENS",
    "vllm.connections.HTTPConnection": "async_get_bytes",
    "vllm.model_executor.models.registry._ModelRegistry": "get_supported_archs register_model",
    "vllm.platforms.interface.Platform": "device_type is_cpu is_pin_memory_available",
    "vllm.reasoning.ReasoningParserManager": "import_reasoning_parser register_module",
    "vllm.tool_parsers.ToolParserManager": "import_tool_parser",
    "vllm.usage.usage_lib.UsageContext": "LLM_CLASS",
    "vllm.v1.engine.utils": "get_mp_context",
    # Configuration
    "vllm.config.VllmConfig": """aux_output_config cache_config kv_transfer_config lora_config model_config
        max_in_flight_tokens parallel_config scheduler_config speculative_config structured_outputs_config""",
    "vllm.config.ModelConfig": """architecture architectures enable_prompt_embeds enforce_eager
        get_diff_sampling_param get_sliding_window get_vocab_size hf_config is_attention_free is_diffusion
        is_encoder_decoder is_hybrid logprobs_mode max_model_len model model_class_overrides multimodal_config
        original_max_model_len pooler_config revision runner_type skip_tokenizer_init tokenizer_mode use_mla""",
    "vllm.config.CacheConfig": """block_size cache_dtype enable_prefix_caching num_gpu_blocks
        prefix_cache_retention_interval""",
    "vllm.config.MultiModalConfig": "mm_tensor_ipc",
    "vllm.config.ParallelConfig": """data_parallel_size decode_context_parallel_size numa_bind pipeline_parallel_size
        prefill_context_parallel_size worker_cls worker_extension_cls""",
    "vllm.config.PoolerConfig": "enable_chunked_processing seq_pooling_type",
    "vllm.config.SchedulerConfig": "async_scheduling max_num_seqs scheduler_cls",
    "vllm.config.StructuredOutputsConfig": "backend reasoning_parser",
    # The front end
    "vllm.v1.engine.async_llm.AsyncLLM": """collective_rpc encode engine_core errored from_vllm_config generate
        get_supported_tasks input_processor logger_manager model_config output_processor pause_generation renderer
        reset_mm_cache resume_generation shutdown vllm_config""",
    "vllm.v1.engine.EngineCoreRequest": "cache_salt mm_features reasoning_ended trace_headers",
    "vllm.v1.engine.core_client.AsyncMPClient": "_send_input add_request_async call_utility_async encoder",
    "vllm.v1.engine.core.EngineCoreProc": "_handle_request_preproc_error input_queue preprocess_add_request",
    "vllm.v1.serial_utils.MsgpackDecoder": "decode",
    "vllm.v1.engine.core.EngineCore": "get_kv_cache_group_metadata",
    "vllm.v1.engine.input_processor.InputProcessor": """generation_config_fields model_config speculative_config
        structured_outputs_config tokenizer""",
    "vllm.v1.engine.output_processor.OutputProcessor": "get_num_unfinished_requests",
    "vllm.v1.metrics.loggers.StatLoggerManager": "stat_loggers",
    "vllm.v1.metrics.stats.FinishedRequestStats": "num_cached_tokens num_generation_tokens",
    "vllm.v1.metrics.stats.IterationStats": "finished_requests num_generation_tokens prompt_token_stats",
    "vllm.v1.metrics.stats.PromptTokenStats": "computed",
    "vllm.v1.metrics.stats.SchedulerStats": "kv_cache_usage num_running_reqs",
    "vllm.multimodal.inputs.MultiModalFeatureSpec": "identifier",
    "vllm.multimodal.processing.BaseProcessingInfo": "allowed_mm_limits",
    "vllm.renderers.BaseRenderer": "default_cmpl_tok_params get_eos_token_id mm_processor render_cmpl tokenizer",
    "vllm.renderers.params.ChatParams": "chat_template_content_format get_apply_chat_template_kwargs with_defaults",
    "vllm.renderers.params.TokenizeParams": "add_special_tokens apply_pre_tokenization max_input_tokens",
    "vllm.PoolingParams": "extra_kwargs",
    "vllm.PoolingRequestOutput": "error outputs",
    "vllm.RequestOutput": "finished num_cache_creation_tokens num_cached_tokens outputs prompt_token_ids",
    "vllm.SamplingParams": """all_stop_token_ids allowed_token_ids bad_words_token_ids clone detokenize extra_args
        logprob_token_ids output_kind prompt_logprobs skip_clone skip_reading_prefix_cache
        update_from_generation_config update_from_tokenizer verify""",
    "vllm.sampling_params.RequestOutputKind": "DELTA FINAL_ONLY",
    # The serving classes
    "state.anthropic_serving_messages": "create_chat_completion",
    "state.online_renderer": "parser render_chat renderer use_harmony",
    "state.openai_serving_chat": """default_sampling_params enable_prompt_tokens_details online_renderer
        override_max_tokens parser_cls render_chat_request response_role system_fingerprint""",
    "state.openai_serving_completion": """default_sampling_params enable_prompt_tokens_details override_max_tokens
        render_completion_request system_fingerprint""",
    "state.openai_serving_models": "load_lora_adapter lora_requests",
    "state.openai_serving_transcription": "asr_config engine_client model_cls model_config "
    "_decode_and_chunk_speech_async _preprocess_speech_to_text",
    "state.serving_classification": "io_processor",
    "state.serving_embedding": "io_processor",
    "state.serving_scores": "io_processor",
    "vllm.entrypoints.openai.chat_completion.protocol.ChatCompletionRequest": """add_generation_prompt
        build_chat_params build_tok_params continue_final_message to_sampling_params""",
    "vllm.entrypoints.openai.completion.protocol.CompletionRequest": "build_tok_params to_sampling_params",
    "vllm.entrypoints.pooling.embed.protocol.EmbeddingCompletionRequest": "build_tok_params to_pooling_params",
    "vllm.entrypoints.pooling.scoring.io_processor.CrossEncoderIOProcessor": """get_score_prompt name render
        render_async renderer supports_score_template use_sep_token""",
    "vllm.parser.Parser": """always_adjust_request reasoning_parser reasoning_parser_cls set_prompt_token_ids
        tool_parser_cls""",
    "vllm.parser.ParserManager._compose_parser": "_Parser",
    "vllm.parser.ParserManager": "get_parser",
    "vllm.reasoning.ReasoningParser": """adjust_request count_reasoning_tokens extract_reasoning is_reasoning_end
        is_reasoning_end_streaming model_tokenizer reasoning_end_str reasoning_start_str""",
    "vllm.entrypoints.openai.parser.harmony_utils": "get_system_message",
    "vllm.tokenizers.mistral.MistralTokenizer": "is_tekken supports_grammar vocab",
    "vllm.v1.core.sched.utils": "check_sequence_repetition",
    # The scheduler
    "vllm.v1.core.sched.scheduler.Scheduler": """block_size kv_cache_manager kv_holding_waiting
        max_num_active_reqs max_num_scheduled_tokens running waiting""",
    "vllm.v1.core.block_pool.BlockPool": "blocks get_num_free_blocks hash_block_size",
    "vllm.v1.core.kv_cache_coordinator.KVCacheCoordinator": "single_type_managers",
    "vllm.v1.core.kv_cache_manager.KVCacheBlocks": "blocks",
    "vllm.v1.core.kv_cache_manager.KVCacheManager": """block_pool coordinator enable_caching kv_cache_config
        watermark_blocks""",
    "vllm.v1.core.kv_cache_utils.KVCacheBlock": "block_hash block_id is_null ref_cnt",
    "vllm.v1.core.single_type_kv_cache_manager.FullAttentionManager": "block_size kv_cache_group_id req_to_blocks",
    "vllm.v1.kv_cache_interface.AttentionSpec": "head_size_v page_size_padded tokens_per_state",
    "vllm.v1.kv_cache_interface.KVCacheConfig": "kv_cache_groups kv_cache_tensors",
    "vllm.v1.kv_cache_interface.KVCacheTensor": "block_stride",
    "vllm.v1.request.Request": """all_token_ids block_hashes cache_salt lora_request mm_features num_computed_tokens
        num_prompt_tokens num_tokens prompt_embeds request_id sampling_params status""",
    "vllm.v1.request.RequestStatus": "RUNNING",
    "vllm.lora.request.LoRARequest": "lora_name lora_path",
    # The model runner and models
    "vllm.v1.worker.gpu.sample.logit_bias": """MAX_NUM_ALLOWED_TOKEN_IDS MAX_NUM_LOGIT_BIAS_TOKENS
        MAX_NUM_STOP_TOKEN_IDS""",
    "vllm.v1.worker.gpu_worker.Worker": "get_model",
    "vllm.model_executor.models.interfaces.SupportsTranscription": "get_num_audio_tokens",
    "vllm.model_executor.models.bert": """BertAttention.output BertForSequenceClassification.bert BertLayer.attention
        BertModel.config BertPooler.act_fn BertPoolingModel.pooler""",
}
